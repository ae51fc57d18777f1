"""Stratified folds, in which a group's images and the copies of a picture stay together."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError, CapsxWarning
from capsx.core.options import in_range
from capsx.core.seeds import check_seed
from capsx.data.splits.duplicates import connected, find_duplicates
from capsx.data.views import View

MAX_FOLDS = 100


def assign_folds(
    data: Dataset, count: int, seed: int = 0, duplicates: Sequence[Sequence[int]] | None = None
) -> Tensor:
    """(N,), each image's fold, from 0. Give `duplicates` if `find_duplicates` has already run."""
    check_fold_count(count)
    check_seed(seed)
    units = group_ids(data, find_duplicates(data) if duplicates is None else duplicates)
    _check_enough(data, units, count)
    folds = stratified_folds(data.labels.numpy(), units, count, seed)
    if len(folds.unique()) < count:
        raise CapsxError(f"The groups of {data.name} do not fill {count} folds. Lower folds=.")
    for label in data.labels.unique().tolist():
        filled = len(folds[data.labels == label].unique())
        if filled < count:
            message = f"The class {data.classes[label]!r} is in only {filled} of the {count} folds."
            warnings.warn(message, CapsxWarning, stacklevel=2)
    return folds


def check_fold_count(count: int) -> None:
    in_range("folds", count, 2, MAX_FOLDS)


def split_fold(data: Dataset, folds: Tensor, fold: int) -> tuple[Dataset, Dataset]:
    """The images to train on, and those of this fold."""
    return View(data, (folds != fold).nonzero()[:, 0]), View(data, (folds == fold).nonzero()[:, 0])


def group_ids(data: Dataset, duplicates: Sequence[Sequence[int]] = ()) -> np.ndarray:
    """(N,), a number shared by the images that a group or a picture ties together."""
    links = [(copies[0], index) for copies in duplicates for index in copies[1:]]
    if data.groups is not None:
        if len(data.groups) != len(data):
            raise CapsxError(
                f"There are {len(data):,} images but {len(data.groups):,} groups in "
                f"{data.description}. Each image needs one."
            )
        firsts: dict[str, int] = {}
        links += [(firsts.setdefault(str(group), i), i) for i, group in enumerate(data.groups)]
    return connected(len(data), links)


def stratified_folds(labels: np.ndarray, units: np.ndarray, count: int, seed: int) -> Tensor:
    """scikit-learn's folds, which keep the images of a unit together."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    # The units are renumbered at random, since before scikit-learn 1.8 shuffle=True loses strata.
    random = np.random.default_rng(seed)
    units = random.permutation(units.max() + 1)[units]
    if len(np.unique(units)) == len(units):
        splitter = StratifiedKFold(count, shuffle=True, random_state=int(random.integers(2**32)))
        splits = splitter.split(labels, labels)
    else:
        splits = StratifiedGroupKFold(count).split(labels, labels, units)
    folds = np.empty(len(labels), dtype=np.int64)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of small classes
        for fold, (_, held_out) in enumerate(splits):
            folds[held_out] = fold
    return torch.from_numpy(folds)


def _check_enough(data: Dataset, units: np.ndarray, count: int) -> None:
    labels = data.labels.numpy()
    sizes = {int(label): len(np.unique(units[labels == label])) for label in np.unique(labels)}
    kind = "distinct pictures" if data.groups is None else "groups"
    total, largest = len(np.unique(units)), int(np.bincount(labels).max())
    if total < count:
        raise CapsxError(f"{count} folds need {count} {kind}, and {data.name} has {total}.")
    if largest < count:
        raise CapsxError(
            f"{count} folds need a class of {count} images, and the largest of {data.name} has "
            f"{largest}. Lower folds=."
        )
    for label, size in sizes.items():
        if size < 2:
            raise CapsxError(
                f"Each class needs at least two {kind}, to be learnt from one and scored on "
                f"another, and {data.classes[label]!r} has one. Add to it, or leave it out."
            )
