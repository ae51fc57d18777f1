"""The pictures that a data set holds more than once, under different labels or in different splits."""

from dataclasses import dataclass

from capsx.core import Dataset
from capsx.data.splits.duplicate_report import report_duplicates


@dataclass(frozen=True)
class Copy:
    split: str  #: empty if the data set lists no splits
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

    splits: list[str]  #: those that were searched together; empty if there was only one
    repeated_pictures: int
    #: The repeated pictures whose labels or splits differ, those with two labels first.
    conflicts: list[RepeatedPicture]

    @property
    def with_different_labels(self) -> int:
        return sum(picture.labels_differ for picture in self.conflicts)

    @property
    def in_different_splits(self) -> int:
        return sum(picture.splits_differ for picture in self.conflicts)


def find_conflicts(data: Dataset) -> Duplicates | None:
    """Search `data` together with its other splits. None if they hold too many images."""
    pictures = report_duplicates(data).pictures
    if pictures is None:
        return None
    conflicts = []
    for picture in pictures:
        copies = [Copy(copy.split, copy.place, copy.path, copy.label) for copy in picture]
        labels_differ = len({copy.label for copy in copies}) > 1
        splits_differ = len({copy.split for copy in copies}) > 1
        if labels_differ or splits_differ:
            conflicts.append(RepeatedPicture(copies, labels_differ, splits_differ))
    conflicts.sort(key=lambda picture: not picture.labels_differ)
    splits = [data.split_name, *data.other_splits] if data.other_splits else []
    return Duplicates(splits, len(pictures), conflicts)
