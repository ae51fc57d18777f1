"""Seeded choices of a data set's images: an order, a subset, and shares that are held out."""

import numpy as np
import torch
from torch import Tensor

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError
from capsx.core.seeds import check_seed
from capsx.data.splits.even_parts import even_parts, group_counts, has_one_class_each
from capsx.data.splits.recordings import are_recordings, check_recordings
from capsx.data.splits.splitter import Part, grouped
from capsx.data.views import View


def shuffled_order(count: int, seed: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed))


def stratified_order(labels: Tensor, seed: int, balanced: bool = False) -> Tensor:
    """A seeded order of which every prefix has the classes in proportion, or else equally."""
    shuffled = shuffled_order(len(labels), check_seed(seed))
    labels = labels.cpu()[shuffled]
    counts = labels.bincount()
    by_class = labels.argsort(stable=True)
    place_in_class = by_class.argsort() - (counts.cumsum(0) - counts)[labels]
    turn = place_in_class if balanced else place_in_class.double() / counts[labels]
    return shuffled[turn.argsort(stable=True)]


def strata(data: Dataset) -> Tensor:
    """(N,), what a sample keeps in proportion: the task's strata, or else one of all images."""
    if data.labelled:
        return data.task.strata(data.labels)
    return torch.zeros(len(data), dtype=torch.long, device="cpu")


class Limited(View):
    """What a limit leaves of a data set. The other images are not read, which is its purpose."""


def subset(data: Dataset, limit: int | None, seed: int) -> Dataset:
    """At most `limit` images, seeded and stratified, in their original order."""
    if limit is None or limit >= len(data):
        return data
    return Limited(data, stratified_order(strata(data), seed)[:limit].sort().values)


def hold_out(data: Dataset, share: float, seed: int) -> tuple[Part, Part]:
    """Split into (the rest, about `share` of each class). Every class stays in the rest."""
    data = grouped(data)
    check_recordings(data)
    if data.group_count < len(data) or not has_one_class_each(data):
        return data.split_off(np.isin(data.group_ids, _held_groups(data, share, seed)))
    cut = max(len(strata(data).unique()), len(data) - max(1, round(share * len(data))))
    if cut >= len(data):
        raise CapsxError(f"{data.name} has one image per class, so none can be held out.")
    return data.split_off(stratified_order(strata(data), seed)[cut:])


def made_up_split(data: Dataset, split: str) -> Part:
    """`train`, `validation` or `test` of data that has no splits, with its groups as 7 to 1 to 2."""
    whole = grouped(data)
    if are_recordings(whole):  # they are so few that chance would leave whole classes out
        rest, test = hold_out(whole, 0.2, seed=0)
        if split == "test":
            return test
        train, validation = rest.split_off(np.isin(rest.group_ids, _held_groups(rest, 1 / 8, 0)))
        return train if split == "train" else validation
    count = whole.group_count
    if count < 3:
        raise CapsxError(
            f"{data.name} has no splits, and dividing it needs 3 {whole.group_noun}s. "
            f"It has {count}."
        )
    order = np.random.default_rng(0).permutation(count)
    parts = np.split(order, np.cumsum([max(1, count // 5), max(1, count // 10)]))
    chosen = parts[("test", "validation", "train").index(split)]
    return whole.split_off(np.isin(whole.group_ids, chosen))[1]


def _held_groups(data: Part, share: float, seed: int) -> list[int]:
    """In a seeded order, each group is taken that brings the classes nearer to `share`."""
    if not has_one_class_each(data):
        return _held_evenly(data, share, seed)
    labels, ids = strata(data).numpy(), data.group_ids
    labels_by_group = np.split(labels[ids.argsort()], np.bincount(ids).cumsum()[:-1])
    sizes = np.bincount(labels, minlength=len(data.classes)).clip(min=1)
    wanted = np.where(sizes > 1, (share * sizes).clip(min=1), 0)
    order = np.random.default_rng(check_seed(seed)).permutation(data.group_count).tolist()

    def counts(group: int) -> np.ndarray:
        return np.bincount(labels_by_group[group], minlength=len(sizes))

    def miss(held: np.ndarray) -> float:
        """Infinite if a class would have no image left to train on."""
        return np.inf if (held >= sizes).any() else float(((held - wanted) ** 2 / sizes).sum())

    taken, held = [], np.zeros_like(sizes)
    for group in order:
        if miss(held + counts(group)) < miss(held):
            taken.append(group)
            held = held + counts(group)
    for group in order if are_recordings(data) else ():  # each class is scored, if it can be
        if not held[counts(group) > 0].all() and miss(held + counts(group)) < np.inf:
            taken.append(group)
            held = held + counts(group)
    if taken:
        return taken
    nearest = min(order, key=lambda group: miss(counts(group)))  # all are far above the share
    if miss(counts(nearest)) == np.inf:
        raise _nothing_to_hold_out(data)
    return [nearest]


def _held_evenly(data: Part, share: float, seed: int) -> list[int]:
    """`_held_groups`, where an image may have several classes."""
    counts, class_count = group_counts(data), len(data.classes)
    sizes = counts.sum(axis=0)
    wanted = np.where(sizes > 1, (share * sizes).clip(1, sizes - 1), share * sizes)
    is_held = even_parts(counts, np.stack([sizes - wanted, wanted]), check_seed(seed)) == 1
    # The rest keeps an image of each class, and an image in any case.
    needed = counts[:, [*np.flatnonzero(sizes[:class_count]), -1]]
    for column in needed.T:
        if not column[~is_held].any():
            is_held[column.argmax()] = False
    if is_held.any():
        return np.flatnonzero(is_held).tolist()
    spare = np.flatnonzero((needed < needed.sum(axis=0)).all(axis=1))
    if not len(spare):
        raise _nothing_to_hold_out(data)
    return [int(spare[counts[spare, -1].argmin()])]


def _nothing_to_hold_out(data: Part) -> CapsxError:
    return CapsxError(
        f"Every {data.group_noun} of {data.name} holds all the images of some class, so none "
        "can be held out."
    )
