"""The pictures that a data set holds more than once, under different labels or in different splits."""

from collections.abc import Mapping
from dataclasses import dataclass

from capsx.core import Dataset
from capsx.data.duplicates import duplicates_among


@dataclass(frozen=True)
class Copy:
    split: str
    index: int  #: in the whole split
    path: str | None
    label: str


@dataclass(frozen=True)
class RepeatedPicture:
    copies: list[Copy]
    labels_differ: bool
    splits_differ: bool


@dataclass(frozen=True)
class Duplicates:
    """What a search for exact and near copies found."""

    searched: dict[str, int]  #: how many images of each split
    repeated_pictures: int
    #: The repeated pictures whose labels or splits differ, those with two labels first.
    conflicts: list[RepeatedPicture]

    @property
    def with_different_labels(self) -> int:
        return sum(picture.labels_differ for picture in self.conflicts)

    @property
    def in_different_splits(self) -> int:
        return sum(picture.splits_differ for picture in self.conflicts)


def find_conflicts(splits: Mapping[str, Dataset]) -> Duplicates:
    """Search all the splits together."""
    places = [(name, row) for name, data in splits.items() for row in range(len(data))]

    def copy_at(split: str, row: int) -> Copy:
        data = splits[split]
        label = data.classes[int(data.labels[row])]
        return Copy(split, int(data.source_indices[row]), data.path(row), label)

    repeated, conflicts = duplicates_among(list(splits.values())), []
    for members in repeated:
        copies = [copy_at(*places[member]) for member in members]
        labels_differ = len({copy.label for copy in copies}) > 1
        splits_differ = len({copy.split for copy in copies}) > 1
        if labels_differ or splits_differ:
            conflicts.append(RepeatedPicture(copies, labels_differ, splits_differ))
    conflicts.sort(key=lambda picture: not picture.labels_differ)
    return Duplicates({name: len(data) for name, data in splits.items()}, len(repeated), conflicts)
