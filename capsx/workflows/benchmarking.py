"""Run a grid and write its report."""

import os
import warnings
from collections.abc import Collection, Sequence
from typing import Any

from capsx import registry
from capsx.core import CapsxWarning, Section
from capsx.core.devices import choose_device
from capsx.report.benchmark_report import write_report
from capsx.runner.backend import Local
from capsx.runner.grid import make_grid
from capsx.runner.results import Results
from capsx.runner.run import Run
from capsx.runner.store import Store


def benchmark(
    grid: Any = None,
    out: str | os.PathLike[str] = "runs/benchmark",
    *,
    device: str = "auto",
    recompute: str | Collection[str] = (),
    dry_run: bool = False,
    sections: Sequence[Section] = (),
    **keys: Any,
) -> Results:
    """Cross data sets, models, explainers and metrics, and write the tables and report.html.

    Args:
        grid: the path of a TOML file, or a dict with the same keys.
        out: the run folder. Work that is already in it is not repeated.
        device: `auto` is CUDA, then MPS, then the CPU.
        recompute: names of explainers, metrics or models whose stored work is to be redone.
        dry_run: only find out which cells there are, and which are done.
        sections: more parts for the report.
        keys: grid keys, over the file's. `models` and `datasets` may hold objects.
    """
    chosen, store = choose_device(device), Store(out)
    redo = [recompute] if isinstance(recompute, str) else recompute
    run = Run(make_grid(grid, keys), store, chosen, redo, dry_run)
    if dry_run:
        return run.preview()
    with store.locked():
        results = run.execute(Local(chosen))
        write_report(results, extra=sections)
    registry.call_hooks("capsx_run_finished", out=store.folder, rows=results.rows)
    for message in results.warnings:
        warnings.warn(message, CapsxWarning, stacklevel=2)
    return results
