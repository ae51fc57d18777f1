"""capsx predict"""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from capsx.cli import options
from capsx.core.errors import CapsxError, CapsxWarning

if TYPE_CHECKING:
    from capsx.workflows.predicting import Predictions

_MOST_CLASSES_SHOWN = 20


def predict(
    model: options.Model,
    out: Annotated[Path, Option(help="The CSV file to write.")],
    images: Annotated[list[Path] | None, Argument(help="Image files, or folders of them.")] = None,
    dataset: Annotated[
        str | None, Option(help="Labelled images instead: a name, or a folder, .npz or CSV.")
    ] = None,
    data_root: options.DataRoot = None,
    split: Annotated[str | None, Option(help="Of the data set. [default: test]")] = None,
    limit: Annotated[int | None, Option(help="At most this many of the data set's images.")] = None,
    invert: Annotated[
        bool, Option("--invert", help="Swap dark and light, as for a scan of ink on paper.")
    ] = False,
    weights: options.Weights = None,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    pixel_range: options.PixelRange = None,
) -> None:
    """Write each image's predicted class and scores to a CSV file."""
    if bool(images) == (dataset is not None):
        raise CapsxError("Give either image files and folders, or --dataset.")
    if images and (split is not None or limit is not None):
        raise CapsxError("--split and --limit choose among the images of a --dataset.")

    from capsx import api
    from capsx.core.options import Spec
    from capsx.data.images import read_image
    from capsx.data.pixel_range import as_pixel_range
    from capsx.loading import EXAMPLES, examples_of, is_factory, load_model
    from capsx.workflows import predicting

    if dataset is not None:
        predicting.check_destination(out, [model, Spec.parse_path(dataset).name])
        data = api.dataset(
            dataset, data_root, split or "test", limit=limit, seed=seed, pixel_range=pixel_range
        )
        examples = examples_of(data) if is_factory(model) else []
        opened = load_model(model, weights, device, [1 - e if invert else e for e in examples])
        found = predicting.predict(opened, data, invert=invert)
    else:
        files, given_range = predicting.expand_folders(images or []), as_pixel_range(pixel_range)
        predicting.check_destination(out, [model, *files])
        example_files = files[:EXAMPLES] if is_factory(model) else []
        examples = [read_image(file, given_range, warn=False) for file in example_files]
        opened = load_model(model, weights, device, [1 - e if invert else e for e in examples])
        if given_range:
            opened.preprocessing = replace(opened.preprocessing, pixel_range=given_range)
        found = predicting.predict(opened, files, invert=invert)
    found.save(out)
    _show(found, opened.name)
    print(f"Wrote {out}")


def _show(found: "Predictions", model_name: str) -> None:
    print(f"Images: {len(found):,}")
    indices, counts = found.predicted.unique(return_counts=True)
    if len(indices) <= _MOST_CLASSES_SHOWN:
        for index, count in zip(indices.tolist(), counts.tolist(), strict=True):
            print(f"Predicted as {found.classes[index]}: {count:,}")
    if accuracy := found.accuracy:
        print(accuracy)
        if warning := accuracy.warning(model_name):
            warnings.warn(warning, CapsxWarning, stacklevel=1)
