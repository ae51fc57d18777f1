"""What the analyses that classify altered images share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from capsx.core import AnalysisRun, Architecture, CapsxError, Dataset, ImageBatch
from capsx.toolkit import counted, derive_seed

#: From (B, C, H, W) images on the CPU and their indices in the data, each version of those images.
Versions = Callable[[Tensor, list[int]], Iterable[Tensor]]


@dataclass(frozen=True)
class Answers:
    """A row for each version, and a column for each image."""

    predicted: np.ndarray  #: each in the form of a label
    correct: np.ndarray


def changed_from_first(predicted: np.ndarray) -> np.ndarray:
    """(V, N) bool: whether any class of an image's prediction differs from the first version's."""
    return (predicted != predicted[0]).reshape(*predicted.shape[:2], -1).any(axis=2)


def generator_for(data: Dataset, index: int, seed: int, purpose: str) -> np.random.Generator:
    """An image's own random numbers, which are the same in any batch and in any sample."""
    return np.random.default_rng(derive_seed(purpose, seed, int(data.source_indices[index])))


def classify_versions(run: AnalysisRun, indices: np.ndarray, versions: Versions) -> Answers:
    def classify(model: Architecture, batch: ImageBatch) -> dict[str, Tensor]:
        labels = run.data.labels[batch.indices]
        scores = [
            finite(model(images.to(model.device, copy=True)))  # a model may write in its input
            for images in versions(batch.images.cpu(), batch.indices.tolist())
        ]
        predicted = [model.task.decide(each) for each in scores]
        correct = [model.task.correct(each, labels, run.data.top_k) for each in scores]
        return {"predicted": torch.stack(predicted, dim=1), "correct": torch.stack(correct, dim=1)}

    found = run.stream(classify, indices)
    return Answers(found["predicted"].numpy().swapaxes(0, 1), found["correct"].numpy().T)


def finite(scores: Tensor) -> Tensor:
    """The scores on the CPU. NaN would otherwise count as a prediction."""
    if not scores.isfinite().all():
        raise CapsxError(
            "The model's scores are NaN or infinite on altered images. Try `capsx doctor MODEL`."
        )
    return scores.float().cpu()


def describe_sample(images: int, of_images: int, units: int, noun: str = "image") -> str:
    if images == of_images:
        sample = f"the 1 {noun}" if images == 1 else f"all {images:,} {noun}s"
    else:
        sample = f"a seeded sample of {images:,} of the {of_images:,} {noun}s, with the classes in proportion"
    return f"{sample} ({counted(units, 'independent unit')})"
