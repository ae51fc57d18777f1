"""capsx explain"""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsx.cli import options


class Format(StrEnum):
    png = "png"
    pdf = "pdf"
    svg = "svg"


def explain(
    model: options.Model,
    images: Annotated[list[Path], Argument(help="Image files, or folders of them.")],
    out: options.OutFolder,
    method: Annotated[
        list[str] | None, Option(help="As caps-cam:top_z=4; repeat for more. [default: caps-cam]")
    ] = None,
    target: Annotated[
        str | None, Option(help="A class name or number. [default: the predicted class]")
    ] = None,
    invert: Annotated[
        bool, Option("--invert", help="Swap dark and light, as for a scan of ink on paper.")
    ] = False,
    voters: Annotated[
        bool, Option("--voters", help="Also draw which primary capsules voted for the class.")
    ] = False,
    format: Annotated[Format, Option(help="Of the figures.")] = Format.png,
    weights: options.Weights = None,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    pixel_range: options.PixelRange = None,
) -> None:
    """Draw heatmaps for image files."""
    from capsx.data.images import read_image
    from capsx.data.pixel_range import as_pixel_range
    from capsx.loading import EXAMPLES, is_factory, load_model
    from capsx.workflows.file_explaining import explain_files, image_files

    files = image_files(images, out)
    given_range = as_pixel_range(pixel_range)
    example_files = files[:EXAMPLES] if is_factory(model) else []
    examples = [read_image(file, given_range, warn=False) for file in example_files]
    opened = load_model(model, weights, device, [1 - e if invert else e for e in examples])
    if given_range:
        opened.preprocessing = replace(opened.preprocessing, pixel_range=given_range)
    methods = method or ["caps-cam"]
    lines = explain_files(opened, files, methods, out, target, invert, format.value, seed, voters)
    print(*lines, sep="\n")
