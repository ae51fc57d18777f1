"""Measure a model on a data set, and write the report."""

import logging
import os
import warnings
from collections.abc import Mapping
from typing import Any

from capsx.core import Architecture, CapsxError, CapsxWarning, Dataset
from capsx.core.seeds import check_seed
from capsx.data.matching import for_model
from capsx.data.torch_datasets import as_dataset
from capsx.report.inspection_report import NUMBERS, PAGE, write_inspection
from capsx.runtime.atomic_files import make_folder
from capsx.runtime.modes import check_model
from capsx.runtime.output_folders import OutputFolder
from capsx.study.classification import measure_classification
from capsx.study.duplicate_conflicts import Duplicates, find_conflicts
from capsx.study.inspection import Inspection
from capsx.study.seen_images import seen_warning
from capsx.training.accuracy import AccuracySummary, chance_warning, is_correct
from capsx.workflows.predicting import predict_data

#: The confusion matrix grows with the square of this.
MAX_CLASSES = 2000
#: Among more images than this, duplicates are searched for only on request.
MOST_SEARCHED_UNASKED = 10_000


def inspect(
    model: Architecture,
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    duplicates: bool | None = None,
    other_splits: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> Inspection:
    """Measure how well a model classifies a data set, and check the data for duplicates.

    Args:
        model: from `build`, `load` or `wrap`.
        data: from `dataset`, or any map-style data set of (image, label).
        out: a folder for report.html and inspect.json.
        duplicates: whether to search for them. By default it does so among up to 10,000 images.
        other_splits: data sets by name, such as `{"train": ...}`, that join that search.
        seed: for the calibration error's bootstrap.

    Returns:
        An `Inspection`, with an attribute for each section.

    Raises:
        CapsxError: if the model does not know the data's classes or has more than 2,000, or if
            `out` cannot be written or is another command's.

    Warns:
        CapsxWarning: if the model was trained on these images, never predicts some class, or is
            near chance.

    Examples:
        >>> import warnings
        >>> import capsx
        >>> untrained = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("ignore", capsx.CapsxWarning)  # it is at chance
        ...     found = capsx.inspect(untrained, capsx.dataset("digits", limit=30))
        >>> found.classification.majority_share
        0.1
    """
    data = for_model(as_dataset(data), check_model(model))
    check_seed(seed)
    if model.num_classes > MAX_CLASSES:
        raise CapsxError(
            f"The model has {model.num_classes:,} classes; the limit is {MAX_CLASSES:,}."
        )
    splits = _named_splits(model, data, other_splits)
    folder = None
    if out is not None:
        folder = OutputFolder(out, "inspect").check([PAGE, NUMBERS])
        make_folder(folder.path)

    scores = predict_data(model, data).scores
    correct = is_correct(scores, data.labels, data.top_k)
    accuracy = AccuracySummary.of(data.labels, scores.argmax(dim=1), data.classes, correct)
    concerns = (
        seen_warning(model, data),
        accuracy.warning(model.name),
        chance_warning(accuracy.accuracy, model.num_classes, data.top_k, model.name),
    )
    inspection = Inspection(
        model=model.name,
        dataset=data.name,
        warnings=[concern for concern in concerns if concern],
        classification=measure_classification(
            scores.numpy(), data.labels.numpy(), data.classes, correct.numpy(), data.top_k, seed
        ),
        duplicates=_search_for_duplicates(splits, duplicates),
    )
    for warning in inspection.warnings:
        warnings.warn(warning, CapsxWarning, stacklevel=2)
    if folder:
        with folder.writing() as staging:
            write_inspection(inspection, staging)
    return inspection


def _named_splits(model: Architecture, data: Dataset, others: Any) -> dict[str, Dataset]:
    others = {} if others is None else others
    if not isinstance(others, Mapping) or "inspected" in others:
        raise CapsxError(
            "Give other_splits= as data sets by name, such as {'train': data}. The name "
            "'inspected' is taken."
        )
    matched = {str(name): for_model(as_dataset(split), model) for name, split in others.items()}
    return {"inspected": data, **matched}


def _search_for_duplicates(splits: dict[str, Dataset], wanted: bool | None) -> Duplicates | None:
    count = sum(map(len, splits.values()))
    if wanted is None and count > MOST_SEARCHED_UNASKED:
        logging.getLogger("capsx").info(
            f"The {count:,} images are not searched for duplicates. Ask for it with duplicates=True."
        )
        return None
    return find_conflicts(splits) if wanted is None or wanted else None
