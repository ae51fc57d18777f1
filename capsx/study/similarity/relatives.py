"""Which neighbours are near for no deeper reason than that they are the same picture or patient."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from capsx.api.inputs import Inputs
from capsx.core import Dataset
from capsx.data.splits.duplicates import connected, duplicates_among, find_duplicates
from capsx.data.splits.groups import group_name, is_blank


class _AsPredicted(Dataset):
    """Images with no labels. The search needs classes, so that a 6 is no turned copy of a 9."""

    def __init__(self, images: Inputs, predicted: Tensor, classes: Sequence[str]) -> None:
        self._images, self.labels, self.classes = images, predicted, classes

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self._images[[index]][0].detach().cpu(), int(self.labels[index])


def with_labels(images: Inputs, predicted: Tensor, classes: Sequence[str]) -> Dataset:
    """The images with their own labels, or else with their predicted classes."""
    if images.data is None or not images.data.labelled:
        return _AsPredicted(images, predicted, classes)
    return images.data


def relatives(queries: Dataset, data: Dataset, indices: Tensor) -> tuple[Tensor, Tensor]:
    """For (N, count) indices of `data`, whether each is its query's picture, and of its group."""
    count = len(queries)
    picture_ids = _picture_ids(queries, data)
    same_picture = picture_ids[count:][indices] == picture_ids[:count, None]

    # A loose file has no group of its own, and takes that of its copy in the data.
    ids, groups = picture_ids.tolist(), [*_known_groups(queries), *_known_groups(data)]
    groups_of_picture = defaultdict(set)
    for picture, group in zip(ids, groups, strict=True):
        if group is not None:
            groups_of_picture[picture].add(group)
    same_group = [
        [groups[count + index] in groups_of_picture[ids[query]] for index in row]
        for query, row in enumerate(indices.tolist())
    ]
    return same_picture, torch.tensor(same_group)


def _picture_ids(queries: Dataset, data: Dataset) -> Tensor:
    """For the images of both, one after another, a number that the copies of a picture share."""
    count, pictures = len(queries), duplicates_among([queries, data])
    if any(copies[-1] >= count for copies in pictures):  # a copy's copies count, as in a split
        pictures += [[count + index for index in copies] for copies in find_duplicates(data)]
    links = [(copies[0], index) for copies in pictures for index in copies[1:]]
    return torch.from_numpy(connected(count + len(data), links))


def _known_groups(data: Dataset) -> list[str | None]:
    if data.groups is None:
        return [None] * len(data)
    return [None if is_blank(group) else group_name(group) for group in data.groups]
