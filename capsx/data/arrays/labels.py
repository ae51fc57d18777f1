"""Labels as they are saved in arrays: numbers, text, a column, or one-hot rows."""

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
            f"Labels of shape {labels.shape} must be one-hot: one class an image, not several "
            "labels, probabilities or masks."
        )
    marks = (labels == 1).sum(axis=1)
    if (marks > 1).any():
        raise CapsxError(
            f"Its labels, of shape {labels.shape}, are multi-label: {(marks > 1).sum():,} images "
            f"have several classes, first image {(marks > 1).argmax()}. They must be one-hot, "
            "with one class an image. Save one column as the labels."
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
