"""The one splitter. A group's images, and the copies of a picture, always go to the same side.

`grouped` finds which images must stay together. Each `Part` that is cut from its result keeps that
knowledge, so a part is divided again with no second search.
"""

from collections.abc import Sequence

import numpy as np
import torch

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError
from capsx.data.splits.duplicates import connected, find_copies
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
    links = _links_within_groups(data)
    for copies in find_copies(data) if duplicates is None else duplicates:
        links += [(copies[0], index) for index in copies[1:]]
    return Part(data, np.ones(len(data), dtype=bool), connected(len(data), links))


def _links_within_groups(data: Dataset) -> list[tuple[int, int]]:
    if data.groups is None:
        return []
    if len(data.groups) != len(data):
        raise CapsxError(
            f"There are {len(data):,} images but {len(data.groups):,} groups in "
            f"{data.description}. Each image needs one."
        )
    firsts: dict[str, int] = {}
    return [(firsts.setdefault(str(group), i), i) for i, group in enumerate(data.groups)]
