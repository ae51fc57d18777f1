"""Measure a model on a data set, and write the report."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from capsx.api.fold_models import FoldModels
from capsx.api.passes import class_scores
from capsx.core import CapsxError, CapsxWarning, Dataset
from capsx.core.options import in_range
from capsx.core.seeds import check_seed
from capsx.data.splits.duplicates import MAX_IMAGES
from capsx.runtime.atomic_files import make_folder
from capsx.runtime.output_folders import OutputFolder
from capsx.stats.accuracy import AccuracySummary, is_correct
from capsx.stats.classification import measure_classification
from capsx.study.inspection.capsule_types import measure_capsule_types
from capsx.study.inspection.duplicate_conflicts import find_conflicts
from capsx.study.inspection.report import NUMBERS, PAGE, write_inspection
from capsx.study.inspection.result import Inspection
from capsx.study.inspection.robustness import measure_robustness
from capsx.study.inspection.routing import measure_routing, tree_image_place
from capsx.study.inspection.routing_conclusion import conclude
from capsx.study.inspection.seen_images import seen_warning
from capsx.study.inspection.shortcut import measure_shortcut, plan_shortcut
from capsx.study.inspection.viewpoint import LARGEST_SAMPLE, SAMPLE_SIZE, measure_own_viewpoints
from capsx.study.opening import Models, open_study

#: The confusion matrix grows with the square of this.
MAX_CLASSES = 2000


def inspect(
    model: Models,
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    duplicates: bool = True,
    routing: bool = True,
    viewpoint_images: int = SAMPLE_SIZE,
    tree_image: int | None = None,
    capsule_types: bool = True,
    robustness: bool = True,
    robustness_images: int | None = None,
    shortcut: Any = None,
    shortcut_region: Sequence[float] | str | None = None,
    seed: int = 0,
) -> Inspection:
    """Measure how well a model classifies a data set and what its routing does; find duplicates.

    Args:
        model: from `build`, `load` or `wrap`. Or the folds of one training, as a list of models
            or checkpoints or as the path that named them: each image is then scored out of fold.
        data: labelled images: a data set or a DataLoader of (image, label), a pair (images,
            labels), or a name or a path as for `dataset`.
        out: a folder for report.html and inspect.json.
        duplicates: search the data, with its other splits, for pictures that occur more than once.
        routing: measure each routed layer, the ablation, the viewpoint test and the reconstructions.
        viewpoint_images: the size of the viewpoint test's sample; 0 leaves that test out.
        tree_image: the image whose parse tree is drawn, with its class's, by its index in the whole
            split. By default it is the first of the largest class.
        capsule_types: find the images that excite each type of the first capsule layer most.
        robustness: measure accuracy under noise, blur, lower contrast and rotation.
        robustness_images: the size of the sample for that and for the shortcut test. By default
            it is 1,000, but 300 for the robustness of a model of more than 64 × 64 pixels.
        shortcut: a stamp, such as a caliper, whose effect on the predictions is set beside a
            neutral patch's: a file, a Pillow image, or a (C, H, W) tensor whose second or fourth
            channel is alpha. It is put on each image before that is resized for the model.
        shortcut_region: left, top, right and bottom, as shares of the image. The stamp is put
            there. With no stamp, the region is hidden, beside an equal one elsewhere.
        seed: for the calibration error's bootstrap and the viewpoint test's sample.

    Returns:
        An `Inspection`, with an attribute for each section.

    Raises:
        CapsxError: if the model does not know the data's classes or has more than 2,000, or if
            `out` cannot be written or is another command's, or if folds are given with other data
            than they were made of.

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
    scorers, data = open_study(model, data)
    model, folds = scorers.models[0], scorers.models if scorers.are_folds else None
    check_seed(seed)
    in_range("viewpoint_images", viewpoint_images, 0, LARGEST_SAMPLE)
    tree_place = tree_image_place(data, tree_image)
    if model.num_classes > MAX_CLASSES:
        raise CapsxError(
            f"The model has {model.num_classes:,} classes; the limit is {MAX_CLASSES:,}."
        )
    if robustness_images is not None:
        in_range("robustness_images", robustness_images, 1)
    trial = plan_shortcut(data, shortcut, shortcut_region, seed, robustness_images)
    folder = None
    if out is not None:
        folder = OutputFolder(out, "inspect").check([PAGE, NUMBERS])
        make_folder(folder.path)

    scores = class_scores(scorers, data, title="Predicting")
    correct = is_correct(scores, data.labels, data.top_k)
    classification = measure_classification(
        scores.numpy(), data.labels.numpy(), data.classes, correct.numpy(), data.top_k, seed
    )
    concerns = [
        None if folds else seen_warning(model, data),
        AccuracySummary.of_scores(scores, data.labels, data.classes, data.top_k).chance_warning(
            model.name
        ),
        *_unpredicted_classes(scorers, data, scores.argmax(dim=1), correct),
    ]
    conflicts = find_conflicts(data) if duplicates else None
    if duplicates and conflicts is None:
        concerns.append(f"Duplicates are not searched for among more than {MAX_IMAGES:,} images.")
    inspection = Inspection(
        model=model.name,
        dataset=data.name,
        split=data.split_name or None,
        folds=len(folds) if folds else None,
        warnings=[concern for concern in concerns if concern],
        classification=classification,
        duplicates=conflicts,
    )
    if routing:
        inspection = _with_routing(inspection, scorers, data, tree_place)
    if routing and viewpoint_images:
        viewpoint = measure_own_viewpoints(scorers, data, viewpoint_images, seed)
        inspection = replace(inspection, viewpoint=viewpoint)
    if capsule_types:
        inspection = replace(inspection, capsule_types=measure_capsule_types(scorers, data))
    if robustness:
        corrupted = measure_robustness(scorers, data, seed, robustness_images)
        inspection = replace(inspection, robustness=corrupted)
    if trial:
        inspection = replace(inspection, shortcut=measure_shortcut(scorers, trial))
    for warning in inspection.warnings:
        warnings.warn(warning, CapsxWarning, stacklevel=2)
    if folder:
        with folder.writing() as staging:
            write_inspection(inspection, staging)
    return inspection


def _with_routing(
    inspection: Inspection, scorers: FoldModels, data: Dataset, tree_place: int
) -> Inspection:
    found = measure_routing(scorers, data, tree_place)
    reason = found.reasons.get("ablation", "")
    return replace(
        inspection,
        routing=found.layers,
        routing_conclusion=conclude(
            found.layers, found.ablation, inspection.classification, reason
        ),
        ablation=found.ablation,
        reconstructions=found.reconstructions,
        parse_trees=found.trees,
        not_measured=inspection.not_measured | found.reasons,
    )


def _unpredicted_classes(
    scorers: FoldModels, data: Dataset, predicted: Tensor, correct: Tensor
) -> list[str | None]:
    """Each model is judged alone, since pooled scores would hide one fold that has collapsed."""
    found = []
    for number, (model, rows) in enumerate(scorers.shares(np.arange(len(data))), start=1):
        name = f"fold {number} of {model.name}" if len(scorers.models) > 1 else model.name
        summary = AccuracySummary.of(
            data.labels[rows], predicted[rows], data.classes, correct[rows]
        )
        found.append(summary.warning(name))
    return found
