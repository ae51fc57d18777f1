"""capsx rank"""

from pathlib import Path
from typing import Annotated

from typer import Option

from capsx.cli import options


def rank(
    model: options.ModelOrFolds,
    out: options.OutFolder,
    dataset: options.DatasetName = "digits",
    data_root: options.DataRoot = None,
    task: options.TaskName = None,
    split: options.StudiedSplit = None,
    limit: Annotated[int | None, Option(help="Rank at most this many images.")] = None,
    classes: Annotated[
        list[str] | None, Option("--class", help="Draw this class. [default: the first 26]")
    ] = None,
    calibrate: Annotated[
        bool,
        Option("--calibrate", help="Add isotonic probabilities, each half fitted on the other."),
    ] = False,
    morph: Annotated[
        Path | None, Option(help="A folder of frames from one class to another.")
    ] = None,
    morph_between: Annotated[
        tuple[str, str] | None, Option(help="Two image files or class names to cross-fade.")
    ] = None,
    invert: Annotated[
        bool, Option("--invert", help="Swap dark and light in the morph's files.")
    ] = False,
    weights: options.Weights = None,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    pixel_range: options.PixelRange = None,
    duplicates: options.Duplicates = True,
    include_seen: options.IncludeSeen = False,
    format: options.PaperFormat = options.Format.png,
) -> None:
    """Find the typical, the ambiguous and the mislabelled images of a data set."""
    from capsx.study.opening import open_study
    from capsx.study.ranking.rank import rank as run
    from capsx.study.ranking.rows import summary

    opened, data = open_study(
        model[0] if len(model) == 1 else model,
        dataset,
        weights=weights,
        device=device,
        split=split,
        limit=limit,
        seed=seed,
        root=data_root,
        pixel_range=pixel_range,
        task=task,
    )
    study = run(
        opened,
        data,
        out,
        classes=classes or (),
        calibrate=calibrate,
        morph=morph,
        morph_between=morph_between,
        invert=invert,
        seed=seed,
        duplicates=duplicates,
        include_seen=include_seen,
        format=format.value,
    )
    if study.seen_note:
        print(study.seen_note)
    print(*summary(study), f"Report: {out / 'report.html'}", sep="\n")
