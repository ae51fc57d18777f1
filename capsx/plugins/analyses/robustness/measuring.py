"""Classify a sample of the images under each corruption."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from capsx.core import NOT_IN_JSON, AnalysisRun, Architecture, Dataset
from capsx.plugins.analyses.altered_images import (
    changed_from_first,
    classify_versions,
    generator_for,
)
from capsx.plugins.analyses.image_classes import with_known_labels
from capsx.plugins.analyses.robustness.corruptions import CORRUPTIONS_OF
from capsx.plugins.analyses.viewpoint import ViewpointTest
from capsx.toolkit import AccuracySummary, Estimate, balanced_share, difference_of_shares, share_of

#: Each image is classified 14 times, so the sample is smaller where images are large.
SAMPLE_OF_SMALL_IMAGES, SAMPLE_OF_LARGE_IMAGES = 1000, 300
_MOST_PIXELS_OF_A_SMALL_IMAGE = 64 * 64


@dataclass(frozen=True)
class CorruptedFigures:
    """The model's figures under one corruption at one strength."""

    #: `noise`, `blur`, `contrast` or `rotation`; of signals, `noise`, `smoothing`, `amplitude`
    #: or `shift`.
    corruption: str
    strength: float
    accuracy: Estimate
    balanced_accuracy: Estimate
    #: From the same images unaltered. The paired intervals of all the corruptions hold together.
    accuracy_change: Estimate
    balanced_change: Estimate  #: the same, of the balanced accuracy
    changed: Estimate  #: the share of predictions that differ from the unaltered images'


@dataclass(frozen=True)
class Robustness:
    """Accuracy on a sample of the images, unaltered and under each corruption."""

    images: int  #: in the sample
    of_images: int  #: in the data set
    units: int  #: the independent ones in the sample
    accuracy: Estimate
    balanced_accuracy: Estimate
    chance: float  #: the balanced accuracy of guessing
    near_chance: bool  #: on the unaltered images
    top_k: int
    corrupted: list[CorruptedFigures]
    #: (1 + len(corrupted), C, *S): one image unaltered, and then in each version.
    pictures: Tensor = field(repr=False, compare=False, metadata=NOT_IN_JSON)
    #: The viewpoint test, if it ran, since one of its views may do more harm than any corruption.
    viewpoint: ViewpointTest | None = field(default=None, repr=False, metadata=NOT_IN_JSON)
    accuracy_note: str = field(default="", metadata=NOT_IN_JSON)

    @property
    def num_axes(self) -> int:
        return self.pictures.ndim - 2

    def by_corruption(self) -> dict[str, list[CorruptedFigures]]:
        """Each corruption's figures, the mildest first."""
        grouped: dict[str, list[CorruptedFigures]] = {}
        for figures in self.corrupted:
            grouped.setdefault(figures.corruption, []).append(figures)
        return grouped


def measure_robustness(run: AnalysisRun, count: int | None) -> Robustness:
    """On `count` images; by default as many as their size allows."""
    data = run.data
    indices = with_known_labels(data, run.sample(count or _default_count(run.models[0])))
    versions = partial(corrupted_versions, data, run.seed)
    answers = classify_versions(run, indices, versions)
    shown = indices[:1].tolist()
    labels, unaltered = data.labels[indices], answers.correct[0]
    ids, conditions = run.group_ids[indices], _conditions(run.models[0].num_axes)
    summary = AccuracySummary.of(
        labels, answers.predicted[0], data.classes, unaltered, data.top_k, ids, task=run.task
    )
    trials = [
        run.task.trials(torch.from_numpy(predicted), torch.from_numpy(correct), labels)
        for predicted, correct in zip(answers.predicted, answers.correct, strict=True)
    ]
    images, kinds, first_hits = (each.numpy() for each in trials[0])
    corrupted = [
        CorruptedFigures(
            corruption=name,
            strength=strength,
            accuracy=share_of(correct, ids),
            balanced_accuracy=balanced_share(hits.numpy(), kinds, ids[images]),
            accuracy_change=difference_of_shares(correct, unaltered, len(conditions), ids),
            balanced_change=difference_of_shares(
                hits.numpy(), first_hits, len(conditions), ids[images], kinds
            ),
            changed=share_of(is_changed, ids),
        )
        for (name, strength), is_changed, correct, (_, _, hits) in zip(
            conditions,
            changed_from_first(answers.predicted)[1:],
            answers.correct[1:],
            trials[1:],
            strict=True,
        )
    ]
    return Robustness(
        images=len(indices),
        of_images=len(data),
        units=len(np.unique(ids)),
        accuracy=share_of(unaltered, ids),
        balanced_accuracy=balanced_share(first_hits, kinds, ids[images]),
        chance=summary.chance if len(np.unique(kinds)) > data.top_k else 1.0,
        near_chance=summary.is_near_chance,
        top_k=data.top_k,
        corrupted=corrupted,
        pictures=torch.cat(list(versions(data.batch(shown)[0], shown))),
        viewpoint=run.earlier.get("viewpoint"),
        accuracy_note=run.task.accuracy_note,
    )


def corrupted_versions(
    data: Dataset, seed: int, images: Tensor, indices: list[int]
) -> Iterator[Tensor]:
    """The images unaltered, and then under each corruption at each strength."""
    yield images
    num_axes = images.ndim - 2
    corruptions = CORRUPTIONS_OF[num_axes]
    for name, strength in _conditions(num_axes):
        altered = [
            corruptions[name](image, strength, generator_for(data, index, seed, name))
            for image, index in zip(images.numpy(), indices, strict=True)
        ]
        yield torch.from_numpy(np.stack(altered))


def _conditions(num_axes: int) -> list[tuple[str, float]]:
    return [
        (name, strength)
        for name, corruption in CORRUPTIONS_OF[num_axes].items()
        for strength in corruption.strengths
    ]


def _default_count(model: Architecture) -> int:
    is_small = math.prod(model.input_shape[1:]) <= _MOST_PIXELS_OF_A_SMALL_IMAGE
    return SAMPLE_OF_SMALL_IMAGES if is_small else SAMPLE_OF_LARGE_IMAGES
