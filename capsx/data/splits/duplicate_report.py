"""The pictures that a data set holds more than once, and those whose labels or splits differ."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError, CapsxWarning, NotApplicable
from capsx.data.splits.duplicates import MAX_IMAGES, duplicates_among
from capsx.data.views import underlying

COLUMNS = ("picture", "differs_in", "split", "index", "label", "path")
_MOST_EXAMPLES = 10
_TOO_MANY = f"Duplicates are not searched for among more than {MAX_IMAGES:,} images."


@dataclass(frozen=True)
class Copy:
    split: str  #: empty if the data set lists no splits
    index: int  #: in the whole split
    label: str
    path: str | None

    def __str__(self) -> str:
        name = Path(self.path).name if self.path else f"image {self.index}"
        return f"{name} [{', '.join(filter(None, [self.label, self.split]))}]"


@dataclass(frozen=True)
class DuplicateReport:
    #: The copies of each picture that occurs more than once; None if there were too many images.
    pictures: list[list[Copy]] | None
    #: For each picture, whether one copy has a class that another is known to lack.
    labels_differ: Sequence[bool] = ()

    @property
    def with_differences(self) -> list[tuple[list[Copy], list[str]]]:
        """Each picture's copies, and what they differ in: "label", "split", both or nothing."""
        found = []
        for copies, labels_differ in zip(self.pictures or (), self.labels_differ, strict=True):
            differs = {"label": labels_differ, "split": len({copy.split for copy in copies}) > 1}
            found.append((copies, [name for name in differs if differs[name]]))
        return found

    @property
    def label_conflicts(self) -> list[list[Copy]]:
        return [copies for copies, differences in self.with_differences if "label" in differences]

    @property
    def split_conflicts(self) -> list[list[Copy]]:
        return [copies for copies, differences in self.with_differences if "split" in differences]

    def lines(self) -> list[str]:
        """The counts, each followed by its first few pictures."""
        if self.pictures is None:
            return [_TOO_MANY]
        lines = [f"Pictures that occur more than once: {len(self.pictures):,}"]
        for title, conflicts in (
            ("Pictures with more than one label", self.label_conflicts),
            ("Pictures in more than one split", self.split_conflicts),
        ):
            if conflicts:
                lines.append(f"{title}: {len(conflicts):,}")
                lines += [f"  {_in_a_line(copies)}" for copies in conflicts[:_MOST_EXAMPLES]]
        return lines

    def rows(self) -> Iterator[dict[str, Any]]:
        """A row of `COLUMNS` for each copy. Pictures whose labels or splits differ come first."""
        ordered = sorted(self.with_differences, key=lambda picture: not picture[1])
        for number, (copies, differs_in) in enumerate(ordered, start=1):
            differences = " and ".join(differs_in)
            for copy in copies:
                yield dict(zip(COLUMNS, (number, differences, *astuple(copy)), strict=True))


def report_duplicates(
    data: Dataset, found: Sequence[Sequence[int]] | None = None
) -> DuplicateReport:
    """The copies of `data`'s images, in it and in its other splits.

    Give `found` if `find_duplicates(data)` has already run.
    """
    if len(data) + sum(data.split_sizes[split] for split in _listed_splits(data)) > MAX_IMAGES:
        return DuplicateReport(None)
    others = _other_splits(data)
    if found is None or others:
        found = duplicates_among([data, *others.values()])
    # A model may have lent its class names to `data`, and not to the other splits.
    own_names = underlying(data).classes
    is_renamed = not set(own_names) <= set(data.classes)
    renamed = dict(zip(own_names, data.classes, strict=False)) if is_renamed else {}
    parts = {data.split_name: data, **others}
    places = [(split, index) for split, part in parts.items() for index in range(len(part))]

    classes = {
        split: [str(name if part is data else renamed.get(name, name)) for name in part.classes]
        for split, part in parts.items()
    }

    def describe(split: str, index: int) -> Copy:
        part = parts[split]
        label = part.task.label_name(part.labels[index], classes[split]) if part.labelled else ""
        return Copy(split, int(part.source_indices[index]), label, part.path(index))

    def labels_differ(copies: list[tuple[str, int]]) -> bool:
        each = [_classes_of(parts[split], index, classes[split]) for split, index in copies]
        claimed = set().union(*(present for present, _ in each))
        return any(claimed - present - unknown for present, unknown in each)

    pictures = [[places[index] for index in copies] for copies in found]
    return DuplicateReport(
        [[describe(*copy) for copy in copies] for copies in pictures],
        [labels_differ(copies) for copies in pictures],
    )


def _classes_of(data: Dataset, index: int, names: Sequence[str]) -> tuple[set[str], set[str]]:
    """The classes that an image has, and those of which that is not known."""
    if not data.labelled:
        return set(), set()
    label = data.labels[index][None]
    present, known = data.task.present(label, len(names)), data.task.known(label, len(names))
    return set(compress(names, present[0].tolist())), set(compress(names, (~known[0]).tolist()))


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
    #: The other repeated pictures, whose copies have one label and lie in one split.
    agreeing: list[RepeatedPicture] = field(default_factory=list)

    @property
    def with_different_labels(self) -> int:
        return sum(picture.labels_differ for picture in self.conflicts)

    @property
    def in_different_splits(self) -> int:
        return sum(picture.splits_differ for picture in self.conflicts)


def find_conflicts(data: Dataset) -> Duplicates:
    """Search a data set, with its other splits, for pictures whose copies' labels or splits differ.

    Raises:
        NotApplicable: if they hold too many images to search.
    """
    report = report_duplicates(data)
    if report.pictures is None:
        raise NotApplicable(_TOO_MANY)
    pictures = report.with_differences
    conflicts = [
        RepeatedPicture(copies, "label" in differences, "split" in differences)
        for copies, differences in pictures
        if differences
    ]
    conflicts.sort(key=lambda picture: not picture.labels_differ)
    others = _listed_splits(data)
    splits = [data.split_name, *others] if others else []
    agreeing = [RepeatedPicture(each, False, False) for each, differs in pictures if not differs]
    return Duplicates(splits, len(pictures), conflicts, agreeing)


def _listed_splits(data: Dataset) -> list[str]:
    """The other splits that the reader saw beside this one, as it does in a user's own data."""
    return [split for split in data.other_splits if data.split_name and split in data.split_sizes]


def _other_splits(data: Dataset) -> dict[str, Dataset]:
    opened = {}
    for split in _listed_splits(data):
        try:
            opened[split] = data.other_splits[split]()
        except CapsxError as error:
            message = f"The {split} split is not searched for duplicates. {error}"
            warnings.warn(message, CapsxWarning, stacklevel=1)
    return opened


def _in_a_line(copies: Sequence[Copy]) -> str:
    """One copy for each label and split."""
    firsts: dict[tuple[str, str], Copy] = {}
    for copy in copies:
        firsts.setdefault((copy.label, copy.split), copy)
    return " = ".join(map(str, firsts.values()))
