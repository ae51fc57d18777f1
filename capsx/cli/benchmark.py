"""capsx benchmark"""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from capsx.cli import options
from capsx.cli.flags import with_flags

if TYPE_CHECKING:
    from capsx.runner.results import Results

Names = list[str] | None
#: OLD=NEW, where OLD may have options, as in `caps-cam:top_z=4`, and NEW is any text.
_RENAMING = re.compile(r"([^:=]+(?::[^=]+=[^=,]*(?:,[^=]+=[^=,]*)*)?|[^=]+)=(.+)")


def benchmark(
    out: options.OutFolder,
    grid: Annotated[Path | None, Argument(help="A TOML grid. Flags override its keys.")] = None,
    model: Annotated[Names, Option(help="A checkpoint, an ONNX file, or file.py:factory.")] = None,
    weights: Annotated[Names, Option(help="For each file.py:factory model, in order.")] = None,
    architecture: Annotated[Names, Option(help="To train. [default: all, without --model]")] = None,
    router: Annotated[Names, Option(help="A name, or all. [default: each one's own]")] = None,
    preset: Annotated[str | None, Option(help="compact or paper. [default: compact]")] = None,
    seeds: Annotated[str | None, Option(help="For training, as 0,1 or 0-4. [default: 0]")] = None,
    epochs: Annotated[int | None, Option(help="For training. [default: the recipe's]")] = None,
    dataset: Annotated[Names, Option(help="A name or a path. [default: digits]")] = None,
    data_root: options.DataRoot = None,
    split: Annotated[
        str | None, Option(help="The split to score. [default: test; train with --folds]")
    ] = None,
    limit: Annotated[
        int | None, Option(help="Images scored per cell. [default: 100; 20 with all explainers]")
    ] = None,
    image_size: options.ImageSize = None,
    explainer: Annotated[
        Names, Option(help="As caps-cam:top_z=4, or none to compare models alone. [default: all]")
    ] = None,
    metric: Annotated[Names, Option(help="As aopc:patch=3. [default: all]")] = None,
    protocol: Annotated[Names, Option(help="default, paper or ranked. [default: default]")] = None,
    analysis: Annotated[
        Names, Option(help="For columns in models.csv, or none. [default: all that have columns]")
    ] = None,
    batch_size: Annotated[int | None, Option(help="The most images in one pass.")] = None,
    backend: Annotated[str, Option(help="local, or ray for a cluster or several GPUs.")] = "local",
    ray_address: Annotated[
        str | None, Option(help="An existing Ray cluster. [default: start one on this machine]")
    ] = None,
    versus: Annotated[str | None, Option(help="Compare every explainer with this one.")] = None,
    recompute: Annotated[Names, Option(help="Redo this plugin's or model's stored work.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the cells.")] = False,
    device: options.Device = "auto",
    seed: Annotated[
        int | None, Option(help="For choosing images and for noise. [default: 0]")
    ] = None,
    pixel_range: options.PixelRange = None,
    task: options.TaskName = None,
    folds: Annotated[
        int | None,
        Option(help="Cross-validate on the train split: train this many models, and pool them."),
    ] = None,
    name: Annotated[Names, Option(help="A display name for the tables, as OLD=NEW.")] = None,
    include_seen: options.IncludeSeen = False,
    format: options.PaperFormat = options.Format.png,
) -> None:
    """Cross models, explainers and metrics, and write a report.

    Repeat an option to give it several values. Run the command again to go on after an
    interruption or to add to the grid: finished work is not repeated.
    """
    from capsx.runner.benchmarking import benchmark as run
    from capsx.runner.report.tables import plan_table

    try:
        results = run(
            grid,
            out,
            device=device,
            backend=backend,
            ray_address=ray_address,
            versus=versus,
            recompute=recompute or (),
            dry_run=dry_run,
            format=format.value,
            models=model,
            weights=weights,
            architectures=architecture,
            routers=router,
            preset=preset,
            seeds=options.seed_list(seeds) if seeds else None,
            train=None if epochs is None else {"epochs": epochs},
            datasets=dataset,
            data_root=data_root,
            split=split,
            limit=limit,
            image_size=image_size,
            pixel_range=pixel_range,
            task=task and str(task),
            explainers=explainer,
            metrics=metric,
            protocols=protocol,
            analyses=analysis,
            batch_size=batch_size,
            seed=seed,
            folds=folds,
            include_seen=include_seen or None,  # without the flag, the grid's key holds
            names=display_names(name or []),
        )
    except KeyboardInterrupt:
        message = f"Interrupted. Finished work is kept in {out}; run the same command to go on."
        print(message, file=sys.stderr)
        sys.exit(130)
    if dry_run:
        print(plan_table(results))
    else:
        finish(results, out, versus)
        if results.failed_models:  # which need not have a cell
            sys.exit(1)


def display_names(renamings: list[str]) -> dict[str, str]:
    names = {}
    for renaming in renamings:
        parts = _RENAMING.fullmatch(renaming)
        if parts is None:
            raise BadParameter(f"{renaming!r} is not OLD=NEW.", param_hint="--name")
        names[parts[1].strip()] = parts[2].strip()
    return names


def finish(results: "Results", out: Path, versus: str | None = None) -> None:
    """Print a run's conclusions and tables, and exit with 1 if any cell or analysis failed."""
    from capsx.runner.report.fold_names import fold_lists
    from capsx.runner.report.terminal import summary

    print(with_flags(summary(results, versus)))
    for name, experiment in fold_lists(results).items():
        print(f"Folds of {experiment.title}, to give to other commands: {out / name}")
    print(f"Report: {out / 'report.html'}")
    if results.failed or results.failed_analyses:
        sys.exit(1)
