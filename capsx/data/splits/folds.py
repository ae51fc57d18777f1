"""Stratified folds, in which a group's images and the copies of a picture stay together."""

import warnings

import numpy as np
import torch
from torch import Tensor

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError, CapsxWarning
from capsx.core.options import in_range
from capsx.core.seeds import check_seed
from capsx.data.splits.even_parts import (
    classes_present,
    even_parts,
    group_counts,
    groups_per_class,
    has_one_class_each,
)
from capsx.data.splits.recordings import check_recordings
from capsx.data.splits.splitter import Part, grouped

MAX_FOLDS = 100


def assign_folds(data: Dataset, count: int, seed: int = 0) -> Tensor:
    """(N,), each image's fold, from 0. With as many folds as groups, each group is one fold."""
    check_fold_count(count)
    check_seed(seed)
    data = grouped(data)
    check_recordings(data)
    _check_enough(data, count)
    if count == data.group_count:
        return torch.from_numpy(data.group_ids.copy())
    present = classes_present(data)
    if has_one_class_each(data):
        folds = _stratified_folds(present.argmax(axis=1), data.group_ids, count, seed)
    else:
        counts = group_counts(data)
        wanted = np.tile(counts.sum(axis=0) / count, (count, 1))
        folds = even_parts(counts, wanted, seed)[data.group_ids]
    _fill_empty_folds(folds, data.group_ids, count)
    for name, has_class in zip(data.classes, present.T, strict=True):
        if 0 < (filled := len(np.unique(folds[has_class]))) < count:
            message = f"The class {name!r} is in only {filled} of the {count} folds."
            warnings.warn(message, CapsxWarning, stacklevel=2)
    return torch.from_numpy(folds)


def check_fold_count(count: int) -> None:
    in_range("folds", count, 2, MAX_FOLDS)


def split_fold(data: Dataset, folds: Tensor, fold: int) -> tuple[Part, Part]:
    """The images to train on, and those of this fold."""
    return grouped(data).split_off(folds == fold)


def _stratified_folds(
    labels: np.ndarray, group_ids: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """scikit-learn's folds, which keep the images of a group together."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    # The groups are renumbered at random, since before scikit-learn 1.8 shuffle=True loses strata.
    random = np.random.default_rng(seed)
    group_ids = random.permutation(group_ids.max() + 1)[group_ids]
    if len(np.unique(group_ids)) == len(group_ids):
        splitter = StratifiedKFold(count, shuffle=True, random_state=int(random.integers(2**32)))
        splits = splitter.split(labels, labels)
    else:
        splits = StratifiedGroupKFold(count).split(labels, labels, group_ids)
    folds = np.empty(len(labels), dtype=np.int64)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of small classes
        for fold, (_, held_out) in enumerate(splits):
            folds[held_out] = fold
    return folds


def _fill_empty_folds(folds: np.ndarray, group_ids: np.ndarray, count: int) -> None:
    """Uneven groups may leave some empty. Each gets a group from the fold that has the most."""
    first_images = np.unique(group_ids, return_index=True)[1]
    for empty in np.setdiff1d(np.arange(count), folds):
        fullest = np.bincount(folds[first_images]).argmax()
        folds[group_ids == group_ids[folds == fullest][0]] = empty


def _check_enough(data: Part, count: int) -> None:
    kind = f"{data.group_noun}s"
    total, largest = data.group_count, int(classes_present(data).sum(axis=0).max())
    if total < count:
        raise CapsxError(f"{count} folds need {count} {kind}, and {data.name} has {total}.")
    if largest < count < total:
        raise CapsxError(
            f"{count} folds need a class of {count} images, and the largest of {data.name} has "
            f"{largest}. Lower folds=."
        )
    for name, groups in zip(data.classes, groups_per_class(data), strict=True):
        if groups == 1:
            raise CapsxError(
                f"Each class needs at least two {kind}, to be learnt from one and scored on "
                f"another, and {name!r} has one. Add to it, or leave it out."
            )
