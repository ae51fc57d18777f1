"""Labels as they are saved in arrays: numbers, text, a column, or one-hot rows."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsx.core.errors import CapsxError
from capsx.data.class_names import (
    StatedClasses,
    check_distinct,
    check_one_spelling,
    chosen_classes,
    match_names,
)
from capsx.data.image_dataset import ordered_classes
from capsx.data.labels.cells import joins_classes, sets_of_lists
from capsx.data.labels.marks import (
    MULTILABEL_ADVICE,
    LabelSet,
    MultilabelOptions,
    classes_of_sets,
    label_rows,
    sets_of_columns,
    settled_marks,
)

MAX_CLASSES = 10_000
#: The index of an image whose class `classes=` does not choose.
LEFT_OUT = -1
_MISSING_TEXT = ("", "nan", "NaN", "n/a", "N/A", "#N/A", "<NA>")


def texts(array: np.ndarray) -> list[str]:
    values = array.reshape(-1).tolist()
    return [v.decode(errors="backslashreplace") if isinstance(v, bytes) else str(v) for v in values]


def numbered(
    labels: Mapping[str | None, np.ndarray],
    split: str | None,
    stored: Sequence[str],
    wanted: Sequence[str] = (),
) -> tuple[dict[str | None, Tensor], list[str]]:
    """Each split's labels as indices, and the classes that all splits share.

    `split` is the one that must be labelled. `stored` are the file's own classes, and `wanted`
    those of `classes=`.
    """
    check_distinct(stored)
    classes = wanted or stored
    flat = {part: _flat(array) for part, array in labels.items()}
    if len({array.dtype.kind == "U" for array in flat.values()}) > 1:
        raise CapsxError("Its labels are text in one split and numbers in another.")
    # Another split may be unlabelled, as a competition's test set is.
    every = np.concatenate([array[~_missing(array, classes)] for array in flat.values()])
    _refuse_missing(flat[split], classes)
    is_text = every.dtype.kind == "U"
    if not is_text and not ((every < MAX_CLASSES) & (every == every.round())).all():
        raise CapsxError(f"Labels must be text, or whole numbers from 0 to {MAX_CLASSES - 1}.")
    values = np.unique(every).tolist()
    class_of: Mapping[Any, str]
    if is_text:
        class_of, names = _from_text(values, stored, wanted)
    else:
        class_of, names = _from_numbers(list(map(int, values)), stored, wanted)
    index_of = {value: names.index(name) for value, name in class_of.items()}
    return {
        part: torch.tensor([index_of.get(value, LEFT_OUT) for value in array.tolist()]).long()
        for part, array in flat.items()
    }, names


def may_hold_several(labels: np.ndarray) -> bool:
    """Whether they are text, or have several columns, and so are not class numbers."""
    is_table = labels.ndim == 2 and min(labels.shape) > 1
    is_one_row_of_marks = labels.shape[:1] == (1,) and labels.size > 1 and are_marks(labels)
    return labels.dtype.kind in "US" or is_table or is_one_row_of_marks


def several_labels(
    labels: Mapping[str | None, np.ndarray],
    split: str | None,
    stored: Sequence[str],
    wanted: Sequence[str],
    options: MultilabelOptions,
    notes: list[str],
) -> tuple[Tensor, list[str]]:
    """One split's (N, J) labels and the classes of all, from columns or from text with lists."""
    check_distinct(stored)
    if labels[split].dtype.kind in "US":
        cells = {part: [row.tolist() for row in _text_rows(a)] for part, a in labels.items()}
        # All splits are read together, so that they are divided at the same separator.
        rows = cells.pop(split)
        every = rows + [row for others in cells.values() for row in others]
        sets = sets_of_lists(every, options, wanted or stored, notes)
        classes, class_of = classes_of_sets(sets, wanted or stored, notes)
        if not (wanted or stored):
            check_one_spelling(classes)
        return label_rows(sets[: len(rows)], classes, class_of), classes
    sets = _sets_of_table(labels[split], stored, wanted, options, notes)
    classes, class_of = classes_of_sets(sets, wanted, notes)
    return label_rows(sets, classes, class_of), classes


def _text_rows(labels: np.ndarray) -> np.ndarray:
    return np.array([text.strip() for text in texts(labels)]).reshape(len(labels), -1)


def are_marks(labels: np.ndarray) -> bool:
    is_numbers = labels.dtype.kind in "biuf"
    return is_numbers and bool((np.isin(labels, (1, 0, -1)) | np.isnan(labels)).all())


def _sets_of_table(
    labels: np.ndarray,
    stored: Sequence[str],
    wanted: Sequence[str],
    options: MultilabelOptions,
    notes: list[str],
) -> list[LabelSet]:
    if labels.ndim != 2 or not are_marks(labels):
        raise CapsxError(
            f"Labels of shape {labels.shape} must have a column for each class, with 1, 0, or else "
            "-1 or NaN where it is unknown. Probabilities and masks are no labels."
        )
    count = labels.shape[1]
    if stored and len(stored) != count:
        raise CapsxError(f"It names {len(stored)} classes, but its labels have {count} columns.")
    names = stored or [str(number) for number in range(count)]
    if len(wanted) == count and not match_names(wanted, names):
        names = wanted  # new names take the place of the file's own
    return sets_of_columns(settled_marks(labels.astype(float), options, notes), names)


def _flat(labels: np.ndarray) -> np.ndarray:
    """(N,) text or floats, from (N,), (N, 1), (1, N) as MATLAB saves it, or one-hot rows."""
    if labels.dtype.kind in "US":
        labels = np.array(texts(labels), dtype=str).reshape(labels.shape)
    elif labels.dtype.kind not in "biuf":
        raise CapsxError(f"Labels must be numbers or text, got {labels.dtype}.")
    is_text = labels.dtype.kind == "U"
    is_row = labels.ndim == 2 and len(labels) == 1 and (is_text or labels.sum() != 1)
    if labels.shape[:1] == (labels.size,) or labels.size <= 1 or is_row:
        return labels.reshape(-1) if is_text else labels.reshape(-1).astype(np.float64)
    if is_text or labels.ndim != 2 or not (np.isin(labels, (0, 1)) | np.isnan(labels)).all():
        raise CapsxError(
            f"Labels of shape {labels.shape} must be one-hot: one class an image, not "
            f"probabilities or masks. {MULTILABEL_ADVICE}"
        )
    marks = (labels == 1).sum(axis=1)
    if (marks > 1).any():
        raise CapsxError(
            f"Its labels, of shape {labels.shape}, are multi-label: {(marks > 1).sum():,} images "
            f"have several classes, first image {(marks > 1).argmax()}. {MULTILABEL_ADVICE}"
        )
    return np.where(marks == 1, (labels == 1).argmax(axis=1), np.nan)


def _missing(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    if labels.dtype.kind == "U":
        return np.isin(labels, _MISSING_TEXT) & ~np.isin(labels, list(classes))
    return np.isnan(labels) | (labels < 0)


def _refuse_missing(labels: np.ndarray, classes: Sequence[str]) -> None:
    (rows,) = _missing(labels, classes).nonzero()
    if len(rows):
        raise CapsxError(
            f"Labels are missing (NaN, negative or empty) for {len(rows):,} of {len(labels):,} "
            f"images, first for image {rows[0]}, which has {labels[rows[0]].item()!r}. Labels must "
            "be text or whole numbers from 0. Label those images or leave them out."
        )


def _from_text(
    labels: list[str], stored: Sequence[str], wanted: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    if wanted:
        return chosen_classes(labels, wanted), StatedClasses(wanted)
    if not stored:
        check_one_spelling(labels)
        for label in labels:
            if re.search("[|;,]", label) and joins_classes(label, labels):
                raise CapsxError(
                    f"The label {label!r} joins several classes. {MULTILABEL_ADVICE} If it is a "
                    "class of its own, name all the classes with classes=."
                )
        return {label: label for label in labels}, ordered_classes(labels)
    matched = match_names(labels, stored)
    if strangers := set(labels) - set(matched):
        raise CapsxError(f"The label {min(strangers)!r} is not among its classes.")
    return matched, StatedClasses(stored)


def _from_numbers(
    labels: list[int], stored: Sequence[str], wanted: Sequence[str]
) -> tuple[dict[int, str], list[str]]:
    count = max(labels, default=0) + 1
    numbers = [str(number) for number in range(count)]
    # New names take the place of the file's own, as long as none of those would move.
    known = match_names(wanted, stored)
    stay = all(wanted.index(name) == stored.index(own) for name, own in known.items())
    names = numbers if not stored or (len(known) < len(wanted) and stay) else stored
    if len(names) < count:
        raise CapsxError(
            f"Labels run from {labels[0]} to {count - 1}; with {len(names)} classes they must be "
            f"from 0 to {len(names) - 1}."
        )
    chosen = chosen_classes(names, wanted or names)
    class_of = {label: chosen[names[label]] for label in labels if names[label] in chosen}
    return class_of, StatedClasses(wanted or names)
