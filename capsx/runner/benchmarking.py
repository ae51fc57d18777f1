"""Run a grid and write its report."""

import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from capsx import registry
from capsx.core import CapsxError, CapsxWarning, Section
from capsx.core.errors import unknown_name
from capsx.drawing.paper.vector_figures import VectorFigures
from capsx.runner.environment import environment
from capsx.runner.execute.backend import Backend, Local
from capsx.runner.execute.execution import execute, preview
from capsx.runner.execute.ray_backend import ray_backend
from capsx.runner.execute.ray_cluster import check_address
from capsx.runner.execute.stored_models import with_folders_defaults
from capsx.runner.plan.folders_rule import with_folders_rule
from capsx.runner.plan.grid import make_grid
from capsx.runner.plan.planning import make_plan
from capsx.runner.report import files as benchmark_report
from capsx.runner.report.display_names import with_names
from capsx.runner.results import Results
from capsx.runner.results.store import Store
from capsx.runner.versions import Versions
from capsx.runtime.devices import choose_device
from capsx.runtime.output_folders import OutputFolder, recorded_commands

#: The demo's report links to its ranking page, also when it is rebuilt.
_DEMO_LINKS = {"The images, ranked by capsule length": "ranking/report.html"}


def benchmark(
    grid: Any = None,
    out: str | os.PathLike[str] = "runs/benchmark",
    *,
    device: str = "auto",
    backend: str = "local",
    ray_address: str | None = None,
    versus: str | None = None,
    recompute: str | Collection[str] = (),
    dry_run: bool = False,
    sections: Sequence[Section] = (),
    format: str = "png",
    **keys: Any,
) -> Results:
    """Cross data sets, models, explainers and metrics, and write the tables and report.html.

    Args:
        grid: the path of a TOML file, or a dict with the same keys.
        out: the run folder. Work that is already in it is not repeated.
        device: `auto` is CUDA, then MPS, then the CPU.
        backend: `local`, or `ray`.
        ray_address: an existing Ray cluster; by default one is started on this machine.
        versus: an explainer to compare every other with, in the report.
        recompute: names of explainers, metrics, analyses or models whose work is to be redone.
        dry_run: only find out which cells there are, and which are done.
        sections: more parts for the report, which keeps them when it is rebuilt.
        format: `pdf` or `svg` also writes every figure in that form, to `paper/figures/`.
        keys: grid keys, over the file's. `models` and `datasets` may hold objects. With
            `explainers="none"`, the models are only trained and compared. `analyses` add
            columns to models.csv; by default every analysis that has any does. A model is
            scored only on images that it has not seen, unless `include_seen=True`. `task` is that
            of every data set that does not name its own, as in `capsx.dataset`.

    Returns:
        The `conclusions`, the `routers`' figures, and every cell's result. A cell that fails raises
        nothing, and is listed in `failed`; so is a model in `failed_models`, and an analysis in
        `failed_analyses`.

    Raises:
        CapsxError: before any work starts, for a mistake in the grid, or a given model that is
            unfinished or has seen every image; or if the run folder is in use, is another command's
            or cannot be written.

    Examples:
        >>> import capsx
        >>> grid = {"architectures": ["dr"], "explainers": ["grad-cam"], "metrics": ["deletion"]}
        >>> planned = capsx.benchmark(grid, "runs/first", dry_run=True)
        >>> [cell.explainer.label for cell in planned.cells]
        ['grad-cam', 'centre', 'constant', 'ink', 'random', 'borrowed']
    """
    return run_grid(
        run_folder(out, "benchmark", versus),
        grid,
        keys,
        device=device,
        backend=backend,
        ray_address=ray_address,
        versus=versus,
        recompute=recompute,
        dry_run=dry_run,
        sections=sections,
        form=format,
    )


def run_folder(
    out: str | os.PathLike[str], command: str, versus: str | None = None
) -> OutputFolder:
    """The folder for a run, refused if the run would replace files that are not its own."""
    return OutputFolder(out, command).check(["run.json", *benchmark_report.output_names(versus)])


def run_grid(
    folder: OutputFolder,
    grid: Any,
    keys: dict[str, Any],
    *,
    device: str,
    backend: str = "local",
    ray_address: str | None = None,
    versus: str | None = None,
    recompute: str | Collection[str] = (),
    dry_run: bool = False,
    sections: Sequence[Section] = (),
    form: str = "png",
) -> Results:
    """`benchmark`, for whichever command the folder belongs to."""
    if backend not in ("local", "ray"):
        raise unknown_name("back end", backend, ["local", "ray"])
    if ray_address and backend != "ray":
        raise CapsxError('Give ray_address= only with backend="ray".')
    check_address(ray_address)
    vectors = VectorFigures(form)
    local_device = choose_device(device if backend == "local" else "cpu")
    names = [recompute] if isinstance(recompute, str) else recompute
    store, machine = Store(folder.path), environment(local_device)
    asked = with_folders_defaults(make_grid(grid, keys), store)
    plan = make_plan(asked, Versions(store.folder), names, dry_run, str(local_device))
    plan = with_folders_rule(plan, store)
    if versus:
        plan.manifest([], machine).explainer_named(versus)  # refuses a wrong name before any work
    if dry_run:
        return Results(store, preview(plan, store, machine))

    with store.locked():
        folder.claim("run.json")
        plan.versions.start_saving()
        with _open_backend(backend, device, ray_address) as workers:
            manifest = execute(plan, store, workers, machine)
        store.write_sections(sections)
        results = Results(store, manifest)
        with folder.writing() as staging, vectors.collecting():
            benchmark_report.write(results, staging, versus, sections, _links(folder))
    registry.call_hooks("capsx_run_finished", out=store.folder, rows=results.rows)
    return _with_warnings(results)


def write_report(
    out: str | os.PathLike[str],
    versus: str | None = None,
    *,
    names: Mapping[str, str] | None = None,
    format: str = "png",
) -> Results:
    """Rebuild the report and tables of a run folder, finished or not. No plugin of it is needed.

    Args:
        out: the run folder.
        versus: an explainer to compare every other with.
        names: display names for this report, over the run's own, as in `{"dr": "CapsNet"}`.
        format: `pdf` or `svg` also writes every figure in that form, to `paper/figures/`.

    Returns:
        The results, as `benchmark` returns them.

    Raises:
        CapsxError: if `out` is no run folder, is of a newer format, or lacks one of `names`.
    """
    store = Store(out)
    results = Results(store, with_names(store.read_manifest(), names or {}))
    command = "demo" if "demo" in recorded_commands(out) else "benchmark"
    folder = run_folder(out, command, versus)
    with folder.writing() as staging, VectorFigures(format).collecting():
        benchmark_report.write(results, staging, versus, store.read_sections(), _links(folder))
    return _with_warnings(results)


def _links(folder: OutputFolder) -> dict[str, str]:
    return _DEMO_LINKS if folder.command == "demo" else {}


def _open_backend(
    name: str, device: str, ray_address: str | None
) -> AbstractContextManager[Backend]:
    if name == "ray":
        return ray_backend(ray_address, device)
    return nullcontext(Local(choose_device(device)))


def _with_warnings(results: Results) -> Results:
    for message in results.warnings:
        warnings.warn(message, CapsxWarning, stacklevel=3)
    return results
