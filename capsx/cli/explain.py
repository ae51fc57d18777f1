"""capsx explain"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from capsx.cli import options
from capsx.cli.options import Format
from capsx.core.errors import CapsxError


def explain(
    model: options.Model,
    out: options.OutFolder,
    images: options.ImagePaths = None,
    dataset: Annotated[
        str | None,
        Option(help="Instead of files: a registered name, or a folder, .npz or listing."),
    ] = None,
    index: Annotated[
        list[int] | None, Option(metavar="N...", help="The data set's images, counted from 0.")
    ] = None,
    split: options.StudiedSplit = None,
    labelled: options.Labelled = True,
    masks: options.Masks = None,
    data_root: options.DataRoot = None,
    method: Annotated[
        list[str] | None, Option(help="As caps-cam:top_z=4; repeat for more. [default: auto]")
    ] = None,
    target: Annotated[
        str | None, Option(help="A class name or number. [default: each predicted class]")
    ] = None,
    check: Annotated[
        bool, Option(help="Test whether each map's top pixels matter; 21 more passes an image.")
    ] = True,
    invert: options.Invert = False,
    voters: Annotated[
        bool, Option("--voters", help="Also draw which primary capsules voted for the class.")
    ] = False,
    format: Annotated[Format, Option(help="Of the figures.")] = Format.png,
    cmap: Annotated[
        str | None, Option(help="A Matplotlib colour map. [default: turbo; bwr if signed]")
    ] = None,
    alpha: Annotated[
        float | None, Option(help="The maps' opacity, 0 to 1. [default: 0.6; 0.8 if signed]")
    ] = None,
    size: Annotated[
        float | None, Option(help="Each picture's width in inches. [default: 2; 1 if small]")
    ] = None,
    weights: options.Weights = None,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    pixel_range: options.PixelRange = None,
    task: options.TaskName = None,
) -> None:
    """Draw heatmaps for images, signals or volumes, from files or from a data set."""
    from capsx.api.figures.file_explaining import explain_files
    from capsx.api.signal_files import name_signals
    from capsx.data.folders.file_finding import FileFinder
    from capsx.data.pixel_range import as_pixel_range
    from capsx.data.views import chosen_images
    from capsx.drawing.style import Style
    from capsx.loading import load_model, load_model_for
    from capsx.study.opening import open_for_command

    style, scale = Style(cmap, alpha, size), as_pixel_range(pixel_range)
    given: Any
    if dataset is not None:
        indices = _indices(index or [], images or [])
        reading = {"root": data_root, "pixel_range": scale, "labelled": labelled, "masks": masks}
        opened, data = open_for_command(
            model,
            weights,
            device,
            dataset,
            invert,
            split=split,
            whole_split=True,
            task=task,
            **reading,
        )
        given, scale = chosen_images(data, indices), None
    elif index or split:
        raise CapsxError("--index and --split choose images of a data set. Give --dataset too.")
    elif masks:
        raise CapsxError("--masks goes with a data set. Give --dataset FOLDER --unlabelled too.")
    elif images and name_signals(images):
        opened, given = load_model(model, weights, device, task=task), images
    elif images:
        given = FileFinder(out, limited=True).find_all(images)
        opened = load_model_for(given, model, weights, device, scale, invert, task=task)
    else:
        raise CapsxError("Give image files or folders, or --dataset with --index.")
    methods = method or ["auto"]
    lines = explain_files(
        opened, given, methods, out, target, invert, format.value, seed, voters, style, scale, check
    )
    print(*lines, sep="\n")


def _indices(flagged: list[int], arguments: list[Path]) -> list[int]:
    """An option takes one value, so the rest of `--index 3 14 15` arrives among the files."""
    for argument in arguments:
        if not str(argument).isdecimal():
            raise CapsxError(f"Give image files or --dataset, not both: {argument} is no index.")
    if not flagged:
        raise CapsxError("Say which images of the data set to explain, as in --index 0 1 2.")
    return [*flagged, *(int(str(argument)) for argument in arguments)]
