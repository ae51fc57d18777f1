"""Dividing images that have several classes, or none, so that the parts are even in every class."""

import numpy as np

from capsx.core.dataset import Dataset
from capsx.data.splits.splitter import Part

_MOST_PASSES = 5


def classes_present(data: Dataset) -> np.ndarray:
    """(N, J) bool, the classes that each image has."""
    return data.task.present(data.labels.cpu(), len(data.classes)).numpy()


def has_one_class_each(data: Dataset) -> bool:
    """Then the classes are strata, and no more is needed to keep them even."""
    return bool((classes_present(data).sum(axis=1) == 1).all())


def groups_per_class(data: Part) -> np.ndarray:
    """(J,), how many groups have an image of each class."""
    return np.array([len(np.unique(data.group_ids[has])) for has in classes_present(data).T])


def group_counts(data: Part) -> np.ndarray:
    """(G, 2J + 1): each group's images with each class, those without each, and all of them."""
    present = classes_present(data)
    absent = data.task.absent(data.labels, len(data.classes)).numpy()
    columns = [*present.T, *absent.T, None]
    return np.stack([np.bincount(data.group_ids, weights=each) for each in columns], axis=1)


def even_parts(counts: np.ndarray, wanted: np.ndarray, seed: int) -> np.ndarray:
    """(G,), a part for each group, such that the parts' sums of `counts` are near `wanted`, (P, C).

    Each group goes where it adds least to the chi-squared distance from `wanted`, and those with the
    rarest class go first. Then groups move, one at a time, for as long as that lowers the distance.
    """
    weights = 1 / wanted.clip(min=1e-6)
    rarest = np.where(counts > 0, counts.sum(axis=0), np.inf).min(axis=1)
    chance = np.random.default_rng(seed).permutation(len(counts))
    order = np.lexsort((chance, -counts[:, -1], rarest)).tolist()
    parts, held = np.full(len(counts), -1), np.zeros_like(weights)
    for _ in range(_MOST_PASSES):
        before = parts.copy()
        for group in order:
            own = counts[group]
            if parts[group] >= 0:
                held[parts[group]] -= own
            added = (own * (2 * held + own) * weights).sum(axis=1)
            parts[group] = added.round(9).argmin()  # so that rounding errors break no tie
            held[parts[group]] += own
        if (parts == before).all():
            break
    return parts
