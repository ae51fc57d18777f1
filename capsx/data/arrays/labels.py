"""Labels as they are saved in arrays: numbers, text, a column, or one-hot rows."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from capsx.core.errors import CapsxError
from capsx.data.image_dataset import ordered_classes
from capsx.drawing.words import listed

MAX_CLASSES = 10_000
_MISSING_TEXT = ("", "nan", "NaN", "n/a", "N/A", "#N/A", "<NA>")


def texts(array: np.ndarray) -> list[str]:
    values = array.reshape(-1).tolist()
    return [v.decode(errors="backslashreplace") if isinstance(v, bytes) else str(v) for v in values]


def as_class_names(given: object) -> list[str]:
    """From a list, or from text such as `cat+dog`, since commas separate a data set's options."""
    if isinstance(given, str):
        given = [name.strip() for name in re.split("[+,]", given)]
    if not isinstance(given, list | tuple | np.ndarray) or not all(map(str, given)):
        raise CapsxError(f"classes= takes a list of names, or text like cat+dog, got {given!r}.")
    return [str(name) for name in given]


def numbered(
    labels: Mapping[str | None, np.ndarray], split: str | None, classes: Sequence[str]
) -> tuple[Tensor, list[str]]:
    """One split's labels as indices, with classes that all splits share."""
    for name, count in Counter(classes).items():
        if count > 1:
            raise CapsxError(f"{count} classes are called {name!r}. Give each its own name.")
    flat = {part: _flat(array) for part, array in labels.items()}
    if len({array.dtype.kind == "U" for array in flat.values()}) > 1:
        raise CapsxError("Its labels are text in one split and numbers in another.")
    # Another split may be unlabelled, as a competition's test set is.
    every = np.concatenate([array[~_missing(array, classes)] for array in flat.values()])
    _refuse_missing(flat[split], classes)
    if every.dtype.kind == "U":
        return _from_text(texts(flat[split]), set(texts(every)), classes)
    if not ((every < MAX_CLASSES) & (every == every.round())).all():
        raise CapsxError(f"Labels must be text, or whole numbers from 0 to {MAX_CLASSES - 1}.")
    names = list(classes) or [str(index) for index in range(int(every.max(initial=0)) + 1)]
    return torch.from_numpy(flat[split].astype(np.int64)), names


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
    labels: list[str], every: set[str], classes: Sequence[str]
) -> tuple[Tensor, list[str]]:
    names = list(classes) or ordered_classes(every)
    if strangers := every - set(names):
        raise CapsxError(f"The label {min(strangers)!r} is not among its classes.")
    spellings = Counter(name.casefold() for name in names)
    alike = [name for name in names if spellings[name.casefold()] > 1 and len(name) > 1]
    if alike and not classes:
        raise CapsxError(
            f"These labels differ only in case: {listed(alike, 10)}. Spell a class one way, or "
            "name all the classes with classes=."
        )
    numbers = {name: index for index, name in enumerate(names)}
    return torch.tensor([numbers[name] for name in labels], dtype=torch.long), names
