"""Seeded, stratified choices of a data set's images."""

import numpy as np
import torch
from torch import Tensor

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError
from capsx.core.seeds import check_seed
from capsx.data.splits.folds import group_ids
from capsx.data.views import View


def stratified_order(labels: Tensor, seed: int, balanced: bool = False) -> Tensor:
    """A seeded order of which every prefix has the classes in proportion, or else equally."""
    shuffled = torch.randperm(
        len(labels), generator=torch.Generator().manual_seed(check_seed(seed))
    )
    labels = labels.cpu()[shuffled]
    counts = labels.bincount()
    by_class = labels.argsort(stable=True)
    place_in_class = by_class.argsort() - (counts.cumsum(0) - counts)[labels]
    turn = place_in_class if balanced else place_in_class.double() / counts[labels]
    return shuffled[turn.argsort(stable=True)]


def subset(data: Dataset, limit: int | None, seed: int) -> Dataset:
    """At most `limit` images, seeded and stratified, in their original order."""
    if limit is None or limit >= len(data):
        return data
    return View(data, stratified_order(data.labels, seed)[:limit].sort().values)


def hold_out(data: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset]:
    """Split into (the rest, about `share` of each class). A class's only image stays in the rest."""
    if data.groups is not None:
        is_held = _held_groups(data, share, seed)
        return View(data, (~is_held).nonzero()[:, 0]), View(data, is_held.nonzero()[:, 0])
    order = stratified_order(data.labels, seed)
    cut = max(len(data.labels.unique()), len(data) - max(1, round(share * len(data))))
    if cut >= len(data):
        raise CapsxError(f"{data.name} has one image per class, so none can be held out.")
    return View(data, order[:cut].sort().values), View(data, order[cut:].sort().values)


def _held_groups(data: Dataset, share: float, seed: int) -> Tensor:
    """(N,) bool. In a seeded order, each group is taken that brings the classes nearer `share`."""
    units = group_ids(data)
    counts = np.zeros((units.max() + 1, len(data.classes)), np.int32)
    np.add.at(counts, (units, data.labels.numpy()), 1)
    sizes = counts.sum(axis=0).clip(min=1)
    order = np.random.default_rng(check_seed(seed)).permutation(len(counts))
    wanted = np.where(sizes > 1, (share * sizes).clip(min=1), 0)

    def miss(held: np.ndarray) -> float:
        """Infinite if a class would have no image left to train on."""
        return np.inf if (held >= sizes).any() else float(((held - wanted) ** 2 / sizes).sum())

    taken, held = [], np.zeros_like(sizes)
    for unit in order:
        if miss(held + counts[unit]) < miss(held):
            taken.append(unit)
            held = held + counts[unit]
    if not taken:  # every group is far larger than the share
        taken = [min(order, key=lambda unit: miss(counts[unit]))]
        if miss(counts[taken[0]]) == np.inf:
            raise CapsxError(
                f"Every group of {data.name} holds all the images of some class, so none can be "
                "held out."
            )
    return torch.from_numpy(np.isin(units, taken))
