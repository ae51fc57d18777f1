"""Accuracy under noise, blur, contrast and rotation."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from capsx.api.fold_models import FoldModels
from capsx.core import Dataset
from capsx.stats import intervals
from capsx.stats.intervals import Estimate
from capsx.stats.paired_shares import difference_of_shares
from capsx.study.inspection.altered_images import classify_versions, generator_for, sampled_indices
from capsx.study.inspection.corruptions import CORRUPTIONS
from capsx.study.inspection.robustness_values import CorruptedFigures, Robustness

#: Each image is classified 14 times, so the sample is smaller where images are large.
SAMPLE_OF_SMALL_IMAGES, SAMPLE_OF_LARGE_IMAGES = 1000, 300
_MOST_PIXELS_OF_A_SMALL_IMAGE = 64 * 64
_CONDITIONS = [
    (name, strength)
    for name, corruption in CORRUPTIONS.items()
    for strength in corruption.strengths
]


def measure_robustness(
    scorers: FoldModels, data: Dataset, seed: int = 0, count: int | None = None
) -> Robustness:
    """On `count` images of data that already suits the models; by default as their size allows."""
    indices = sampled_indices(data, count or _default_count(scorers), seed)
    versions = partial(corrupted_versions, data, seed)
    answers = classify_versions(scorers, data, indices, versions, "Testing robustness")
    labels, unaltered = data.labels.numpy()[indices], answers.correct[0]
    corrupted = [
        CorruptedFigures(
            corruption=name,
            strength=strength,
            accuracy=_share(correct),
            balanced_accuracy=_balanced_accuracy(correct, labels),
            accuracy_change=difference_of_shares(correct, unaltered),
            changed=_share(predicted != answers.predicted[0]),
        )
        for (name, strength), predicted, correct in zip(
            _CONDITIONS, answers.predicted[1:], answers.correct[1:], strict=True
        )
    ]
    return Robustness(
        images=len(indices),
        of_images=len(data),
        accuracy=_share(unaltered),
        balanced_accuracy=_balanced_accuracy(unaltered, labels),
        chance=min(1.0, data.top_k / len(np.unique(labels))),
        top_k=data.top_k,
        corrupted=corrupted,
        pictures=torch.cat(list(versions([int(indices[0])]))),
    )


def corrupted_versions(data: Dataset, seed: int, indices: list[int]) -> Iterator[Tensor]:
    """The images unaltered, and then under each corruption at each strength."""
    images, _ = data.batch(indices)
    yield images
    for name, strength in _CONDITIONS:
        altered = [
            CORRUPTIONS[name](image, strength, generator_for(data, index, seed, name))
            for image, index in zip(images.numpy(), indices, strict=True)
        ]
        yield torch.from_numpy(np.stack(altered))


def _default_count(scorers: FoldModels) -> int:
    _, height, width = scorers.models[0].input_shape
    is_small = height * width <= _MOST_PIXELS_OF_A_SMALL_IMAGE
    return SAMPLE_OF_SMALL_IMAGES if is_small else SAMPLE_OF_LARGE_IMAGES


def _share(hits: np.ndarray) -> Estimate:
    return intervals.share(hits.sum(), len(hits))


def _balanced_accuracy(correct: np.ndarray, labels: np.ndarray) -> Estimate:
    by_class = [correct[labels == label] for label in np.unique(labels)]
    return intervals.mean_of_shares(list(map(_share, by_class)), list(map(len, by_class)))
