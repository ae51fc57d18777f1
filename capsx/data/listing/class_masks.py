"""Which class each mask of a listing shows, where an image may have several."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from capsx.data.labels.marks import LabelSet

#: For each of an image's mask files, the names of the classes that it shows.
Shown = dict[Path, set[str]]


def present_names(label_set: LabelSet | None) -> set[str]:
    return {name for name, mark in label_set.marks.items() if mark == 1} if label_set else set()


def of_kept_classes(shown: Shown, class_of: Mapping[str, str]) -> list[Path]:
    """A mask that also shows a class which `classes=` leaves out is no mask of the others."""
    return [file for file, names in shown.items() if names <= class_of.keys()]


def by_class(
    shown: Shown, classes: Sequence[str], class_of: Mapping[str, str]
) -> dict[int, list[Path]]:
    """The files of each class that shares none with another."""
    shared = {name for names in shown.values() if len(names) > 1 for name in names}
    files: dict[int, list[Path]] = {}
    for file, names in shown.items():
        for name in (names - shared) & class_of.keys():
            files.setdefault(classes.index(class_of[name]), []).append(file.absolute())
    return files
