"""What one cell of labels says: a class, a mark, or a list of classes."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from capsx.core.errors import CapsxError
from capsx.data.class_names import match_names
from capsx.data.labels.marks import (
    LabelSet,
    MultilabelOptions,
    blank_mark,
    blank_note,
    sets_of_columns,
    settled_marks,
)

#: How spreadsheets, pandas, R and databases write "no value".
MISSING = {
    *("na", "n/a", "n.a.", "nan", "-nan", "<na>", "null", "none", "nil", "\\n", "missing"),
    *("?", "??", "-", "--", "–", "—", ".", "#n/a", "#na", "#nv", "#null!", "#value!", "#ref!"),
    *("#div/0!", "#name?", "#num!", "(null)", "(blank)", "undefined"),
}
_MARKS = {
    **dict.fromkeys(("1", "+1", "true", "yes", "y", "x", "✓", "present", "positive"), 1.0),
    **dict.fromkeys(("0", "-0", "false", "no", "n", "absent", "negative"), 0.0),
    **dict.fromkeys(("-1", "−1"), -1.0),
    **dict.fromkeys(("", "unknown", *MISSING), np.nan),
}
_NO_CLASS = re.compile(r"no[ _-]?(findings?|labels?)|none", re.IGNORECASE)
_BRACKETED = re.compile(r"\[(.*)\]|\((.*,.*)\)|\{(.*)\}|set\(()\)|\(()\)", re.DOTALL)
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
#: From the surest to the least sure, since a name may itself hold a later one.
_SEPARATORS = ("|", ";", "\n", ",", "，", "、", " + ")
_NAMED_SEPARATORS = {"space": " ", "comma": ","}


def class_name(cell: str) -> str:
    """3.0 is the class 3, as is the 3.000e+00 that NumPy writes."""
    if cell.isdecimal():  # an East Asian keyboard types wide digits
        return unicodedata.normalize("NFKC", cell)
    if re.fullmatch(r"-?\d\.\d+[eE]\+0\d", cell):
        cell = str(float(cell))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(cell.split()))


@lru_cache(maxsize=256)
def mark(cell: str) -> float | None:
    """1, 0, -1, or NaN for a blank; None if the cell is no mark."""
    if re.fullmatch(r"-?[01]([.,]0+)?[eE][-+]?0+", cell):
        cell = re.split("[eE]", cell)[0]
    return _MARKS.get(class_name(cell).casefold())


def is_blank_cell(cell: str) -> bool:
    return not cell or (cell.casefold() in MISSING and not _NO_CLASS.fullmatch(cell))


def joins_classes(name: str, classes: Collection[str]) -> bool:
    """Such as "Edema|Mass", "['sea', 'sun']", or "haze water" where each is a class."""
    if "|" in name:
        return any(part.strip() in classes for part in name.split("|"))
    if name.startswith("[") and len(_QUOTED.findall(_inside_brackets(name) or "")) > 1:
        return True
    parts = re.split(r"[;,] ?| \+ | ", name)
    are_classes = [part in classes for part in parts]
    are_numbers = " " in name and all(map(str.isdecimal, parts))
    return len(parts) > 1 and (all(are_classes) or (are_numbers and any(are_classes)))


def sets_of_lists(
    rows: Sequence[Sequence[str]],
    options: MultilabelOptions,
    vouched_for: Collection[str],
    notes: list[str],
    literal: bool = False,
) -> list[LabelSet]:
    """Each row has one or more cells that list classes.

    A name that is `vouched_for` is a class whatever it looks like, as is any if `literal`.
    """
    cells = list(dict.fromkeys(cell for row in rows for cell in row))
    cells = [c for c in cells if not is_blank_cell(c) or (c and literal) or c in vouched_for]
    separator = _separator(cells, options, vouched_for)
    names_in = {cell: _names(cell, separator) for cell in cells}
    if _are_vectors(list(names_in.values())) and len(rows[0]) == 1:
        width = len(names_in[cells[0]])
        values = [list(map(mark, names_in.get(row[0], [""] * width))) for row in rows]
        labels = settled_marks(np.array(values, float), options, notes)
        return sets_of_columns(labels, [str(number) for number in range(width)])

    found = {name for names in names_in.values() for name in names}
    doubted = set() if literal else found.difference(match_names(found, list(vouched_for)))
    empty = {name for name in doubted if _NO_CLASS.fullmatch(name)}
    notes += [f"{name!r} is read as no class." for name in sorted(empty)]
    for name in sorted(doubted - empty):
        if re.fullmatch(r"-?\d*\.\d+", name):
            raise CapsxError(
                f"The label {name} is a fraction. If it is a class, write literal_labels=true."
            )
        if is_blank_cell(name):
            raise CapsxError(f"A list of labels has {name!r} in it, which is a missing value.")
        if " " not in re.sub(r"[;,] | \+ ", "", name) and joins_classes(name, found):
            raise CapsxError(
                f"The label {name!r} joins classes in another way than other cells do. Use one "
                "separator, or write literal_labels=true if that is a class of its own."
            )
    sets, blanks = [], 0
    for row in rows:
        filled = [cell for cell in row if cell in names_in]
        names = (name for cell in filled for name in names_in[cell] if name not in empty)
        sets.append(LabelSet(dict.fromkeys(names, 1), 0 if filled else blank_mark(options)))
        blanks += not filled
    notes += blank_note(blanks, options)
    return sets


def _inside_brackets(cell: str) -> str | None:
    found = _BRACKETED.fullmatch(cell)
    return None if found is None else "".join(filter(None, found.groups()))


def _names(cell: str, separator: str) -> list[str]:
    inside = _inside_brackets(cell)
    if inside is None:
        parts = [cell] if _NO_CLASS.fullmatch(cell) else cell.split(separator)
    elif quoted := _QUOTED.findall(inside):
        parts = list(map("".join, quoted))
    else:  # NumPy prints numbers with no commas
        are_words = re.search(r"[^\W\d]", re.sub("nan|True|False", "", inside))
        parts = inside.split(",") if are_words else re.split(r"\.?(?:[,\s]+|$)", inside)
    return [class_name(part.strip()) for part in parts if part.strip()]


def _separator(cells: list[str], options: MultilabelOptions, vouched_for: Collection[str]) -> str:
    if options.separator:
        return _NAMED_SEPARATORS.get(options.separator, options.separator)
    plain = {c for c in cells if _inside_brackets(c) is None and not _NO_CLASS.fullmatch(c)}
    plain -= set(match_names(plain, list(vouched_for)))
    for separator in _SEPARATORS:
        if any(separator in cell for cell in plain):
            return separator
    spaced = sorted(cell for cell in plain if " " in cell)
    known = {*cells, *vouched_for}
    if not spaced:
        return ","
    if not any(_is_spaced_list(cell, known) for cell in spaced):
        raise CapsxError(
            f"Cannot tell whether {spaced[0]!r} is one class or several. Write separator=space if "
            "spaces divide the classes, or separator=comma if they are part of their names."
        )
    return " "


def _is_spaced_list(cell: str, known: Collection[str]) -> bool:
    """Whether it is numbers, has a word like bare_ground, or is two known cells end to end."""
    words = cell.split()
    halves = ((" ".join(words[:at]), " ".join(words[at:])) for at in range(1, len(words)))
    return (
        all(re.fullmatch(r"-?\d+(\.0+)?", word) for word in words)
        or "_" in cell
        or all(word in known for word in words)
        or any(first in known and second in known for first, second in halves)
    )


def _are_vectors(lists: list[list[str]]) -> bool:
    """Such as [0, 1, 0], which has a mark for each class."""
    is_one_length = len(set(map(len, lists))) == 1 and len(lists[0]) > 1
    return is_one_length and all(mark(name) is not None for names in lists for name in names)
