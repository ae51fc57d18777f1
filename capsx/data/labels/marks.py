"""Several labels for an image, from marks of 1, 0, -1 and blank."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsx.core.errors import CapsxError
from capsx.core.tasks.task import NO_LABEL
from capsx.data.class_names import StatedClasses, chosen_classes, left_out_note
from capsx.data.image_dataset import ordered_classes
from capsx.drawing.words import counted

MULTILABEL_ADVICE = "If an image may have several classes, write task=multilabel."
MAX_MARKS = 2**28
_MEANINGS = {"present": 1, "absent": 0, "unknown": NO_LABEL}

Blank = Literal["unknown", "absent"]
MinusOne = Literal["unknown", "absent", "present"]


@dataclass(frozen=True)
class MultilabelOptions:
    """What the user says of several labels. A reader that is given these reads several."""

    blank: Blank | None = None
    minus_one: MinusOne | None = None
    #: What divides the names in a cell: `space`, `comma`, or the text itself.
    separator: str | None = None


class LabelSet(NamedTuple):
    """What a file says of one image's classes."""

    #: 1, 0 or `NO_LABEL` for each class that it mentions.
    marks: Mapping[str, int]
    #: The same for any other class. A list denies those, and columns say nothing of them.
    others: int

    def joined(self, other: "LabelSet") -> "LabelSet | None":
        """With another row of the same image; None if they disagree."""
        marks = dict(self.marks)
        for name, mark in other.marks.items():
            if marks.get(name, NO_LABEL) == NO_LABEL:
                marks[name] = mark
            elif mark not in (marks[name], NO_LABEL):
                return None
        return LabelSet(marks, max(self.others, other.others))


def settled_marks(values: np.ndarray, options: MultilabelOptions, notes: list[str]) -> np.ndarray:
    """(N, J) labels from 1, 0, -1 and NaN, which is a blank.

    Beside 0, -1 is uncertain, as in CheXpert. With no 0 it is absent, as in CelebA.
    """
    blanks, minus_ones, has_zeros = np.isnan(values), values == -1, (values == 0).any()
    minus_one = options.minus_one
    if minus_one is None and minus_ones.any():
        if blanks.any() and not has_zeros:
            raise CapsxError(
                "The labels have -1 and blanks, and never 0. Say what -1 means with "
                "minus_one=absent or minus_one=unknown."
            )
        minus_one = "unknown" if has_zeros else "absent"
    labels = np.where(minus_ones, _MEANINGS[minus_one or "unknown"], values)
    if options.blank is None and blanks.any() and not (labels == 0).any():
        raise CapsxError(
            "A blank label is unknown, so no class is ever marked as absent. If a blank means "
            "that, write blank=absent."
        )
    if minus_ones.any():
        count = counted(int(minus_ones.sum()), "label")
        notes.append(f"-1 is read as {minus_one} ({count}); minus_one= says otherwise.")
    notes += blank_note(int(blanks.sum()), options)
    return np.where(blanks, blank_mark(options), labels).astype(np.int8)


def blank_mark(options: MultilabelOptions) -> int:
    return _MEANINGS[options.blank or "unknown"]


def blank_note(count: int, options: MultilabelOptions) -> list[str]:
    if not count or options.blank:
        return []
    return [f"A blank is read as unknown ({counted(count, 'cell')}); blank=absent says otherwise."]


def sets_of_columns(labels: np.ndarray, names: Sequence[str]) -> list[LabelSet]:
    return [LabelSet(dict(zip(names, row, strict=True)), NO_LABEL) for row in labels.tolist()]


def classes_of_sets(
    sets: Sequence[LabelSet], wanted: Sequence[str], notes: list[str]
) -> tuple[list[str], dict[str, str]]:
    """The classes in their order, and the class of each name that `classes=` does not leave out."""
    names = list(dict.fromkeys(name for each in sets for name in each.marks))
    if not names:
        raise CapsxError("No image has a class.")
    are_columns = any(each.marks and each.others == NO_LABEL for each in sets)
    names = StatedClasses(names) if are_columns else ordered_classes(names)
    class_of = chosen_classes(names, wanted or names)
    notes += left_out_note(set(names).difference(class_of))
    return (StatedClasses(wanted) if wanted else names), class_of


def label_rows(
    sets: Sequence[LabelSet], classes: Sequence[str], class_of: Mapping[str, str]
) -> Tensor:
    """(N, J). An image stays, even if all its classes are left out."""
    if len(sets) * len(classes) > MAX_MARKS:
        raise CapsxError(
            f"{len(sets):,} images in {len(classes):,} classes make more than {MAX_MARKS:,} "
            "labels, which is the limit. Choose fewer with classes=."
        )
    column_of = {name: column for column, name in enumerate(classes)}
    rows = np.empty((len(sets), len(classes)), np.int64)
    for row, each in zip(rows, sets, strict=True):
        row[:] = each.others
        for name, mark in each.marks.items():
            if name in class_of:
                row[column_of[class_of[name]]] = mark
    return torch.from_numpy(rows)
