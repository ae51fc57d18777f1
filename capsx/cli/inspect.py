"""capsx inspect"""

from typing import Annotated

from typer import Argument, Option

from capsx.cli import options


def inspect(
    model: Annotated[
        list[str],
        Argument(
            help="A checkpoint or file.py:factory; or all folds, or the --out that named them."
        ),
    ],
    out: options.OutFolder,
    dataset: options.DatasetName = "digits",
    data_root: options.DataRoot = None,
    split: Annotated[
        str | None,
        Option(
            help="Best one that the model was not trained on. [default: test, or the folds' own]"
        ),
    ] = None,
    limit: Annotated[int | None, Option(help="Score at most this many images.")] = None,
    duplicates: Annotated[bool, Option(help="Search for pictures that occur twice.")] = True,
    routing: Annotated[
        bool, Option(help="Measure routing, viewpoints and reconstructions.")
    ] = True,
    viewpoint_images: Annotated[int, Option(help="The viewpoint test's sample; 0 for none.")] = 300,
    tree_image: Annotated[
        int | None, Option(help="The index of the image whose parse tree is drawn.")
    ] = None,
    weights: options.Weights = None,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    pixel_range: options.PixelRange = None,
) -> None:
    """Measure a model class by class, show what its routing does, and list duplicate images."""
    from capsx import api
    from capsx.core import CapsxError
    from capsx.loading import examples_of, load_model
    from capsx.report.inspection_text import summary
    from capsx.workflows.fold_checkpoints import load_folds
    from capsx.workflows.inspecting import inspect as run

    folds, sampling_seed = load_folds(model[0] if len(model) == 1 else model, device), seed
    if folds:
        if weights:
            raise CapsxError("Give weights= only with a file.py:factory model.")
        trained_on = folds[0].history["fold"]
        split, limit = split or trained_on.get("split"), limit or trained_on.get("limit")
        sampling_seed = 0  # as in training
    data = api.dataset(
        dataset,
        data_root,
        split or "test",
        limit=limit,
        seed=sampling_seed,
        pixel_range=pixel_range,
    )
    opened = folds or load_model(model[0], weights, device, examples_of(data))
    inspection = run(
        opened,
        data,
        out,
        duplicates=duplicates,
        routing=routing,
        viewpoint_images=viewpoint_images,
        tree_image=tree_image,
        seed=seed,
    )
    print(*summary(inspection), f"Report: {out / 'report.html'}", sep="\n")
