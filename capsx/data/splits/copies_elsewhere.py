"""The copies of training images that lie beside them: in other splits, or in what was split off.

A shifted or cropped copy is found only beside the picture itself, which no checkpoint holds. So a
training looks for such copies while it has both, and records them as seen.
"""

import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError, CapsxWarning, describe
from capsx.data.splits.sampling import Limited
from capsx.data.splits.seen import signatures_of
from capsx.data.splits.sketches import PROJECTIONS
from capsx.data.splits.splitter import Part, joint_ids
from capsx.data.torch_datasets import TorchDataset
from capsx.data.views import View, underlying
from capsx.runtime.seeding import seeded_with_numpy


@dataclass(frozen=True)
class _Copies:
    """The images of one other data set that a group or a picture ties to some of a pool's."""

    pool_ids: np.ndarray  #: for each image of the pool, a number that tied images share
    ids: np.ndarray  #: the same for each copy
    signatures: Tensor

    def tied_to(self, rows: np.ndarray) -> Tensor:
        """The signatures of the copies of these images of the pool."""
        return self.signatures[torch.from_numpy(np.isin(self.ids, self.pool_ids[rows]))]


_Open = Callable[[], Dataset | None]
#: By the `id` of a living pool and of its validation images, so folds and seeds share one search.
_found: dict[tuple[int, int], list[_Copies]] = {}


def signatures_of_copies(training: Dataset, validation: Dataset | None) -> Tensor:
    """(M, PROJECTIONS), of the images elsewhere that a group or a picture ties to `training`.

    Those that were set apart from the user's own `validation` images are among them.
    """
    pool, rows = training, np.arange(len(training))
    while isinstance(pool, Part):  # capsx's own division leaves no copy on the other side
        rows = pool.indices.numpy()[rows]
        pool = pool.source
    if validation is None or isinstance(validation, Part):
        validation = pool
    key = (id(pool), id(validation))
    if key not in _found:
        others = [*_images_beside(pool), *([] if validation is pool else _cut_off(validation))]
        # A user's data set may draw random numbers as it is read.
        with seeded_with_numpy(0, torch.device("cpu")):
            _found[key] = list(_search(pool, others))
        for data in (pool, validation):
            weakref.finalize(data, _found.pop, key, None)
    tied = [copies.tied_to(rows) for copies in _found[key]]
    return torch.cat([torch.empty(0, PROJECTIONS, dtype=torch.half), *tied])


def _search(pool: Dataset, others: Iterable[_Open]) -> Iterator[_Copies]:
    for open_other in others:
        try:
            other = open_other()
            if other is not None and (copies := _copies_in(other, pool)):
                yield copies
        except Exception as error:  # the user may have left images out since they are unreadable
            message = (
                f"The images that are kept apart from {pool.name} cannot be searched, so the model "
                f"will not know shifted or cropped copies among them. {describe(error)}"
            )
            warnings.warn(message, CapsxWarning, stacklevel=1)


def _copies_in(other: Dataset, pool: Dataset) -> _Copies | None:
    # A search takes time in proportion to its first part.
    if len(other) <= len(pool):
        ids, pool_ids = joint_ids(other, pool)
    else:
        pool_ids, ids = joint_ids(pool, other)
    tied = np.flatnonzero(np.isin(ids, pool_ids))
    if not len(tied):
        return None
    copies = View(other, torch.from_numpy(tied), pool.preprocessing)
    return _Copies(pool_ids, ids[tied], signatures_of(copies))


def _images_beside(data: Any) -> Iterator[_Open]:
    """How to open the rest of each data set that `data` was cut from, and their other splits."""
    if isinstance(data, View):
        yield from _cut_off(data)
        yield from _images_beside(underlying(data))
    elif isinstance(data, TorchDataset):
        yield from _images_beside(data.source)
    elif isinstance(data, Dataset):
        yield from (partial(_if_present, each) for each in data.other_splits.values())
    elif isinstance(data, Subset):
        if rest := _rest(data.dataset, data.indices):
            yield partial(TorchDataset, Subset(data.dataset, rest))
        yield from _images_beside(data.dataset)
    elif isinstance(data, ConcatDataset):
        for part in data.datasets:
            yield from _images_beside(part)


def _cut_off(data: Dataset) -> Iterator[_Open]:
    """How to open what each view leaves out of its source."""
    while isinstance(data, View):
        if not isinstance(data, Limited | Part) and (rest := _rest(data.source, data.indices)):
            yield partial(View, data.source, torch.tensor(rest))
        data = data.source


def _rest(whole: Any, indices: Any) -> list[int]:
    return np.setdiff1d(np.arange(len(whole)), torch.as_tensor(indices).cpu()).tolist()


def _if_present(open_split: Callable[[], Dataset]) -> Dataset | None:
    """A split that cannot be opened cannot be scored either."""
    try:
        return open_split() or None
    except CapsxError:
        return None
