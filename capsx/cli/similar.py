"""capsx similar"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from capsx.cli import options
from capsx.cli.options import Format
from capsx.core.errors import CapsxError

if TYPE_CHECKING:
    from capsx.core import Dataset
    from capsx.study.similarity import Neighbours

_MOST_PRINTED = 10


def similar(
    model: options.Model,
    out: options.OutFolder,
    dataset: Annotated[
        str, Option(help="The data to search: a registered name, or a folder, .npz or listing.")
    ],
    images: options.ImagePaths = None,
    index: Annotated[
        list[int] | None,
        Option(metavar="N...", help="Instead of files: the data set's images, counted from 0."),
    ] = None,
    split: Annotated[str | None, Option(help="Of the --index images. [default: test]")] = None,
    among: Annotated[str, Option(help="The split that is searched.")] = "train",
    data_root: options.DataRoot = None,
    task: options.TaskName = None,
    count: Annotated[int, Option(min=1, help="How many neighbours each image gets.")] = 5,
    target: Annotated[
        str | None, Option(help="A class name or number. [default: the predicted class]")
    ] = None,
    invert: options.Invert = False,
    format: Annotated[Format, Option(help="Of the figures.")] = Format.png,
    size: Annotated[
        float | None, Option(help="Each picture's width in inches. [default: 1.5; 1 if small]")
    ] = None,
    weights: options.Weights = None,
    device: options.Device = "auto",
    pixel_range: options.PixelRange = None,
) -> None:
    """Show the training images that are nearest to an image, by its class capsule."""
    indices = _indices(index or [], images or [], split)

    from capsx.api.signal_files import name_signals
    from capsx.data.folders.file_finding import FileFinder
    from capsx.data.views import chosen_images
    from capsx.drawing.style import Style
    from capsx.loading import load_model_for
    from capsx.study.opening import open_data
    from capsx.study.similarity import searching
    from capsx.study.similarity.result import OVERVIEW_ROWS, TABLE, similar_folder

    Style(size=size)  # all that can be refused is refused before the search
    similar_folder(out, [])
    given: Any

    def read(part: str, pixel_range: str | None) -> "Dataset":
        return open_data(
            dataset,
            None,
            model=model,
            split=part,
            root=data_root,
            pixel_range=pixel_range,
            task=task,
        )

    if indices:
        own = data = read(among, pixel_range)
        if not data.unsplit and (split or "test") != among:
            own = read(split or "test", pixel_range)
        given, pixel_range = chosen_images(own, indices), None
    else:
        paths = images or []
        given = paths if name_signals(paths) else FileFinder(out, limited=True).find_all(paths)
        data = read(among, None)
    opened = load_model_for(data, model, weights, device)
    found = searching.similar(
        opened, given, data, count, target=target, invert=invert, pixel_range=pixel_range
    )
    found.save(out, format=format.value, size=size)
    _show(found)
    part = f" of the first {OVERVIEW_ROWS}" if len(found) > OVERVIEW_ROWS else ""
    print(f"Wrote a figure for each image, an overview{part} and {TABLE} in {out}")


def _indices(flagged: list[int], arguments: list[Path], split: str | None) -> list[int]:
    """An option takes one value, so the rest of `--index 3 14 15` arrives among the files."""
    if flagged:
        for argument in arguments:
            if not str(argument).isdecimal():
                raise CapsxError(f"Give image files or --index, not both: {argument} is no index.")
        return [*flagged, *(int(str(argument)) for argument in arguments)]
    if not arguments:
        raise CapsxError("Give image files or folders, or the data set's images as --index 0 1 2.")
    if split:
        raise CapsxError(f"--split goes with --index. To search that split, give --among {split}.")
    return []


def _show(found: "Neighbours") -> None:
    from capsx.drawing.figure_files import image_name

    for row, indices in enumerate(found.indices[:, :_MOST_PRINTED].tolist()):
        query, target = found.queries.source(row), found.classes[int(found.targets[row])]
        facts = [f"class {target}", f"score {found.scores[row]:.2f}"]
        facts += [] if query.label is None else [f"true class {query.label}"]
        facts += ["seen in training"] if found.seen is not None and found.seen[row] else []
        print(f"{query.file or image_name(query)}: {', '.join(facts)}")
        for place, index in enumerate(indices):
            source = found.searched.source(index)
            facts = [f"true class {source.label}", f"distance {found.distances[row, place]:.3g}"]
            print(f"  {image_name(source)}: {', '.join([*facts, *found.marks(row, place)])}")
    for note in found.notes:
        print(note)
