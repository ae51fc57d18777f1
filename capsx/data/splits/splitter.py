"""The one splitter. A group's images, and the copies of a picture, always go to the same side.

`grouped` finds which images must stay together. Each `Part` that is cut from its result keeps that
knowledge, so a part is divided again with no second search.
"""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import torch

from capsx.core.dataset import Dataset
from capsx.data.splits.duplicates import connected, duplicates_among, find_duplicates
from capsx.data.splits.groups import group_names
from capsx.data.views import View


class Part(View):
    """Some or all of a data set's images, with the knowledge of which must stay together."""

    def __init__(self, source: Dataset, chosen: np.ndarray, source_ids: np.ndarray) -> None:
        super().__init__(source, torch.from_numpy(chosen.nonzero()[0]))
        numbers: dict[int, int] = {}
        ids = [numbers.setdefault(old, len(numbers)) for old in source_ids[chosen].tolist()]
        #: (N,), a number that images share if a named group or a picture ties them together. They
        #: count up from 0, so a part is divided as the same images would be if they came alone.
        self.group_ids = np.array(ids, dtype=np.int64)
        self.group_count = len(numbers)

    def split_off(self, chosen: np.ndarray | torch.Tensor) -> tuple["Part", "Part"]:
        """The rest, and the `chosen` images (indices or flags) with all that are tied to them."""
        taken = np.isin(self.group_ids, self.group_ids[np.asarray(chosen)])
        return Part(self, ~taken, self.group_ids), Part(self, taken, self.group_ids)

    @property
    def group_noun(self) -> str:
        """What a message calls the images of one number."""
        return "distinct picture" if self.groups is None else "group"


def grouped(data: Dataset, duplicates: Sequence[Sequence[int]] | None = None) -> Part:
    """All of `data`, ready to divide. Give `duplicates` if they have been searched for already."""
    if isinstance(data, Part):
        return data
    links = _links_between_equals(group_names(data) or ())
    if (known := _known_ids(data)) is not None:
        links += _links_between_equals(known.tolist())
    else:
        links += _links_within(find_duplicates(data) if duplicates is None else duplicates)
    return Part(data, np.ones(len(data), dtype=bool), connected(len(data), links))


def overlap(training: Dataset, other: Dataset) -> np.ndarray:
    """(len(other),) bool, the images of `other` that a group or a picture ties to `training`.

    A tie may lead through `other`: one copied scan marks all the scans of its patient.
    """
    if not len(other) or not len(training):
        return np.zeros(len(other), dtype=bool)
    return np.isin(*joint_ids(other, training))


def joint_ids(first: Dataset, second: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """For the images of each, a number that they share if a group or a picture ties them.

    Copies that lie only within `second` are not looked for.
    """
    count = len(first)
    # An image with no named group stands alone under its number.
    names = [*(group_names(first) or range(count)), *(group_names(second) or ())]
    links = _links_between_equals(names) + _links_within(duplicates_among([first, second]))
    if (known := _known_ids(first)) is not None:
        links += _links_between_equals(known.tolist())
    ids = connected(count + len(second), links)
    return ids[:count], ids[count:]


def _known_ids(data: Dataset) -> np.ndarray | None:
    """The `group_ids` that a view has from the `Part` that it was cut from, if there is one."""
    if isinstance(data, Part):
        return data.group_ids
    if isinstance(data, View) and (known := _known_ids(data.source)) is not None:
        return known[data.indices.numpy()]
    return None


def _links_between_equals(keys: Iterable[Hashable]) -> list[tuple[int, int]]:
    firsts: dict[Hashable, int] = {}
    return [(firsts.setdefault(key, index), index) for index, key in enumerate(keys)]


def _links_within(pictures: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    return [(copies[0], index) for copies in pictures for index in copies[1:]]
