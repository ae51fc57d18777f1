"""capsx compare"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsx.cli import options


def compare(
    first: Annotated[
        str,
        Argument(
            help="A checkpoint, an ONNX file, file.py:factory, or the path of a set of folds."
        ),
    ],
    second: Annotated[str, Argument(help="Likewise. Differences are first minus second.")],
    dataset: options.DatasetName = "digits",
    data_root: options.DataRoot = None,
    split: options.StudiedSplit = None,
    task: options.TaskName = None,
    limit: Annotated[int | None, Option(help="Score at most this many images.")] = None,
    out: Annotated[Path | None, Option(help="A folder for the page and the numbers.")] = None,
    first_weights: options.Weights = None,
    second_weights: options.Weights = None,
    device: options.Device = "auto",
    pixel_range: options.PixelRange = None,
    include_seen: options.IncludeSeen = False,
    format: options.PaperFormat = options.Format.png,
) -> None:
    """Test whether two models differ, on the images that neither has seen."""
    from capsx.study.comparison.comparing import compare_sides
    from capsx.study.comparison.report import PAGE, class_tables, differences_table
    from capsx.study.comparison.sides import open_sides

    sides = open_sides(
        first,
        second,
        dataset,
        weights=(first_weights, second_weights),
        device=device,
        split=split,
        task=task,
        limit=limit,
        root=data_root,
        pixel_range=pixel_range,
    )
    found = compare_sides(sides, out, include_seen, format.value)
    for table in [differences_table(found), *class_tables(found)[:1]]:
        print(table.text(), table.note, sep="\n\n", end="\n\n")
    print(found.conclusion)
    if out is not None:
        print(f"Report: {out / PAGE}")
