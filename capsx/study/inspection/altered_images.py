"""One streaming pass that classifies several versions of each image, and keeps only the answers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from capsx.api.fold_models import FoldModels
from capsx.api.passes import BATCH_SIZE, class_scores
from capsx.core import Architecture, Dataset
from capsx.core.seeds import derive_seed
from capsx.data.splits.sampling import stratified_order
from capsx.runtime.progress import progress_bar
from capsx.stats.accuracy import is_correct

#: From indices of the data, each version of those images as (B, C, H, W), in a fixed order.
Versions = Callable[[list[int]], Iterable[Tensor]]


@dataclass(frozen=True)
class Answers:
    """A row for each version, and a column for each image."""

    predicted: np.ndarray
    correct: np.ndarray


def sampled_indices(data: Dataset, count: int, seed: int) -> np.ndarray:
    """At most `count` images in their own order, with the classes in proportion."""
    return stratified_order(data.labels, seed)[:count].sort().values.numpy()


def generator_for(data: Dataset, index: int, seed: int, purpose: str) -> np.random.Generator:
    """An image's own random numbers, which are the same in any batch and in any sample."""
    return np.random.default_rng(derive_seed(purpose, seed, int(data.source_indices[index])))


def classify_versions(
    scorers: FoldModels, data: Dataset, indices: np.ndarray, versions: Versions, title: str
) -> Answers:
    done = 0

    def classify(model: Architecture, own: np.ndarray) -> dict[str, Tensor]:
        nonlocal done
        predicted, correct = [], []
        for start in range(0, len(own), BATCH_SIZE):
            rows = own[start : start + BATCH_SIZE].tolist()
            # A model may write in its input.
            scores = [class_scores(model, images.clone()) for images in versions(rows)]
            are_right = [is_correct(each, data.labels[rows], data.top_k) for each in scores]
            predicted.append(torch.stack([each.argmax(dim=1) for each in scores], dim=1))
            correct.append(torch.stack(are_right, dim=1))
            done += len(rows)
            update(done)
        return {"predicted": torch.cat(predicted), "correct": torch.cat(correct)}

    with progress_bar(title, len(indices)) as update:
        found = scorers.gather(indices, classify)
    return Answers(found["predicted"].numpy().T, found["correct"].numpy().T)
