"""capsx explain"""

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
) -> None:
    """Draw heatmaps for image files."""
    from capsx.runner.opening import open_model
    from capsx.workflows.file_explaining import explain_files

    methods = method or ["caps-cam"]
    opened = open_model(model, weights, device)
    for line in explain_files(
        opened, images, methods, out, target, invert, format.value, seed, voters
    ):
        print(line)
