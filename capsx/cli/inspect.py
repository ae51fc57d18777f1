"""capsx inspect"""

from typing import Annotated

from typer import Option

from capsx.cli import options


def inspect(
    model: options.Model,
    out: options.OutFolder,
    dataset: options.DatasetName = "digits",
    data_root: options.DataRoot = None,
    split: Annotated[str, Option(help="Best one that the model was not trained on.")] = "test",
    limit: Annotated[int | None, Option(help="Score at most this many images.")] = None,
    duplicates: Annotated[
        bool | None,
        Option(
            "--duplicates/--no-duplicates",
            help="Search the splits for repeated pictures. [default: up to 10,000 images]",
        ),
    ] = None,
    weights: options.Weights = None,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    pixel_range: options.PixelRange = None,
) -> None:
    """Measure a model class by class, with intervals, and list duplicate images."""
    from capsx import api
    from capsx.loading import examples_of, load_model
    from capsx.report.inspection_text import summary
    from capsx.workflows.inspecting import inspect as run
    from capsx.workflows.other_splits import open_other_splits

    data = api.dataset(dataset, data_root, split, limit=limit, seed=seed, pixel_range=pixel_range)
    opened = load_model(model, weights, device, examples_of(data))
    others = {}
    if duplicates is not False:
        others = open_other_splits(data, dataset, data_root, split, pixel_range)
    inspection = run(opened, data, out, duplicates=duplicates, other_splits=others, seed=seed)
    print(*summary(inspection), f"Report: {out / 'report.html'}", sep="\n")
