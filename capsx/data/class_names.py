"""What `classes=` means for every kind of data, and which names stand for one class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from capsx.core.errors import CapsxError
from capsx.drawing.words import listed


class StatedClasses(list[str]):
    """Classes in an order that the user or the file gave, and that capsx did not choose."""


def as_class_names(given: object) -> StatedClasses:
    """From a list, or from text such as `cat+dog`, since commas separate a data set's options."""
    if isinstance(given, str | int) and not isinstance(given, bool):
        given = [name.strip() for name in re.split("[+,]", str(given))]
    names = list(map(str, given)) if isinstance(given, list | tuple | np.ndarray) else []
    if not names or not all(names):
        raise CapsxError(f"classes= takes a list of names, or text like cat+dog, got {given!r}.")
    check_distinct(names)
    return StatedClasses(names)


def check_distinct(classes: Sequence[str]) -> None:
    for name, count in Counter(classes).items():
        if count > 1:
            raise CapsxError(f"{count} classes are called {name!r}. Give each its own name.")


def match_names(labels: Collection[str], classes: Sequence[str]) -> dict[str, str]:
    """The class of each label that has one: that of its own spelling, or else in another case.

    >>> match_names(["Cat", "cat", "A", "a", "cow"], ["cat", "A"])
    {'Cat': 'cat', 'cat': 'cat', 'A': 'A'}
    """
    alike: dict[str, list[str]] = {}
    for name in classes:
        alike.setdefault(_caseless(name), []).append(name)
    matched = {}
    for label in labels:
        names = alike.get(_caseless(label), [])
        if label in names:
            matched[label] = label
        elif len(names) == 1 and not (len(label) == 1 and names[0] in labels):
            matched[label] = names[0]
    return matched


def chosen_classes(labels: Collection[str], classes: Sequence[str]) -> dict[str, str]:
    """The class that `classes=` gives each label. Labels that it leaves out are missing.

    It chooses and orders labels by their names, or else names labels that are numbers from 0.
    """
    matched = match_names(labels, classes)
    absent = [name for name in classes if name not in matched.values()]
    if not absent or len(matched) == len(labels):
        return matched
    if all(label.isdecimal() and int(label) < len(classes) for label in labels):
        return {label: classes[int(label)] for label in labels}
    raise CapsxError(
        f"classes= names {listed(map(repr, absent), 10)}, but the labels are "
        f"{listed(map(repr, sorted(labels)), 30)}. Choose among those or, if they are numbers, "
        "give a name for each from 0 on."
    )


def left_out_note(labels: Iterable[str]) -> list[str]:
    """For `Dataset.notes`."""
    names = sorted(labels)
    return [f"classes= leaves out {listed(names, 10)}."] if names else []


def check_one_spelling(labels: Collection[str]) -> None:
    """Refuse "Cat" beside "cat". "A" and "a" may well be two letters."""
    spellings = Counter(map(_caseless, labels))
    alike = [label for label in labels if spellings[_caseless(label)] > 1 and len(label) > 1]
    if alike:
        raise CapsxError(
            f"These labels differ only in case or spacing: {listed(sorted(alike), 10)}. Name all the classes "
            "with classes=: one spelling joins them, and both keep them apart."
        )


def _caseless(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name).casefold())
