"""Seeded, stratified choices of a data set's images."""

import torch
from torch import Tensor

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError
from capsx.core.seeds import check_seed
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
    order = stratified_order(data.labels, seed)
    cut = max(len(data.labels.unique()), len(data) - max(1, round(share * len(data))))
    if cut >= len(data):
        raise CapsxError(f"{data.name} has one image per class, so none can be held out.")
    return View(data, order[:cut].sort().values), View(data, order[cut:].sort().values)
