"""Which of an experiment's images are scored, and which are shown in its gallery."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from capsx.core import Dataset, Task
from capsx.data.splits.sampling import stratified_order
from capsx.runner.execute.classification import ModelPredictions
from capsx.runner.keys import key_of
from capsx.runner.plan.grid import Grid
from capsx.runner.results.records import Record
from capsx.toolkit import class_mask

SHARD_SIZE = 32
GALLERY_SIZE = 4


@dataclass(frozen=True)
class Shard:
    """A few images of a data set, with the class to explain in each. It holds no pixels.

    An image comes once for each of its classes.
    """

    key: str
    indices: Tensor
    targets: Tensor


@dataclass(frozen=True)
class ScoredImages:
    #: Correctly classified images, evenly from every class.
    shards: list[Shard]
    #: A few misclassified images, which are explained for the predicted class but not scored.
    mistakes: Shard | None
    #: The gallery's pixels and labels, so that a report needs no data set.
    examples: Record


def choose_images(found: ModelPredictions, grid: Grid) -> tuple[Tensor, Tensor]:
    """The indices of the images to score, and of every misclassified one, in a seeded order.

    Each class's order depends on the labels and groups alone. So two models differ only where one
    is wrong, and a model's images do not depend on which other models the grid has.
    """
    order = seeded_order(found, grid.seed)
    right = order[found.rightly_found.any(dim=1)[order]]
    # The classes take turns anew, or one that is often mistaken would get fewer.
    right = right[_turns(found.strata[right].tolist()).argsort(stable=True)]
    return right[: grid.images_per_cell], order[found.wrongly_found.any(dim=1)[order]]


def seeded_order(found: ModelPredictions, seed: int) -> Tensor:
    """The classes take turns. Within each, every group gives an image before any gives a second."""
    order = stratified_order(found.strata, seed, balanced=True)
    labels, groups = found.strata[order], found.group_ids[order]
    spread, turn = order.clone(), _turns(zip(labels.tolist(), groups.tolist(), strict=True))
    for label in labels.unique():
        places = labels == label
        spread[places] = order[places][turn[places].argsort(stable=True)]
    return spread


def _turns(kinds: Iterable[Hashable]) -> Tensor:
    """For each item, how many of its kind come before it."""
    met: Counter[Hashable] = Counter()
    turns = []
    for kind in kinds:
        turns.append(met[kind])
        met[kind] += 1
    return torch.tensor(turns)


def select_images(
    data: Dataset, found: ModelPredictions, right: Tensor, wrong: Tensor, model_key: str, seed: int
) -> ScoredImages:
    """All of `right` are to be scored, and the first few of `wrong` to be shown."""
    right, classes = found.maps_of(right)
    wrong = wrong[:GALLERY_SIZE]
    taken_for = found.wrongly_found[wrong].long().argmax(dim=1)  # the first, of several

    def shard_of(indices: Tensor, targets: Tensor) -> Shard:
        images, masks = images_and_masks(data, indices, targets, found.task)
        key = key_of(model_key, indices, images, targets, _as_keyed(masks), seed)
        return Shard(key, indices, targets)

    groups = zip(right.split(SHARD_SIZE), classes.split(SHARD_SIZE), strict=True)
    shards = [shard_of(indices, targets) for indices, targets in groups if len(indices)]
    mistakes = shard_of(wrong, taken_for) if len(wrong) else None
    examples = Record()
    galleries = {
        "correct": (right[:GALLERY_SIZE], classes[:GALLERY_SIZE]),
        "mistakes": (wrong, taken_for),
    }
    for name, (shown, targets) in galleries.items():
        if len(shown):
            images, masks = images_and_masks(data, shown, targets, found.task)
            examples.tensors |= {f"{name}/images": images, f"{name}/labels": found.labels[shown]}
            if any(mask is not None for mask in masks):
                examples.tensors[f"{name}/masks"] = stacked_masks(masks, images)
    return ScoredImages(shards, mistakes, examples)


def images_and_masks(
    data: Dataset, indices: Tensor, targets: Tensor, task: Task
) -> tuple[Tensor, list[Tensor | None]]:
    """The images, and where it is known, the true mask of the class that each is explained for."""
    images, _ = data.batch(indices.tolist())
    pairs = zip(indices.tolist(), targets.tolist(), strict=True)
    return images, [class_mask(data, index, target, task) for index, target in pairs]


def stacked_masks(masks: list[Tensor | None], images: Tensor) -> Tensor:
    """An image that has no mask gets an empty one."""
    empty = torch.zeros(images.shape[2:], dtype=torch.bool)
    return torch.stack([empty if mask is None else mask for mask in masks])


def _as_keyed(masks: list[Tensor | None]) -> Tensor | list[Tensor | None] | None:
    """One tensor or None wherever that says it all, as stored runs have it."""
    known = [mask for mask in masks if mask is not None]
    if not known:
        return None
    return torch.stack(known) if len(known) == len(masks) else masks
