"""capsx rank"""

from pathlib import Path
from typing import Annotated

from typer import Option

from capsx.cli import options


def rank(
    model: options.Model,
    out: options.OutFolder,
    dataset: options.DatasetName = "digits",
    data_root: options.DataRoot = None,
    split: Annotated[str, Option(help="Best one that the model was not trained on.")] = "test",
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
) -> None:
    """Find the typical, the ambiguous and the mislabelled images of a data set."""
    from capsx import api
    from capsx.loading import examples_of, load_model
    from capsx.report.ranking_rows import summary
    from capsx.workflows.ranking import rank as run

    data = api.dataset(dataset, data_root, split, limit=limit, seed=seed, pixel_range=pixel_range)
    study = run(
        load_model(model, weights, device, examples_of(data)),
        data,
        out,
        classes=classes or (),
        calibrate=calibrate,
        morph=morph,
        morph_between=morph_between,
        invert=invert,
        seed=seed,
    )
    print(*summary(study), f"Report: {out / 'report.html'}", sep="\n")
