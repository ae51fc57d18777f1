"""Which columns of a listing hold the labels, and each row's class."""

import re
from collections.abc import Collection
from functools import lru_cache

from capsx.core.errors import CapsxError
from capsx.data.labels.cells import MISSING, class_name, joins_classes
from capsx.data.labels.marks import MULTILABEL_ADVICE
from capsx.data.listing import headings
from capsx.data.listing.multilabel import may_hold_several_labels
from capsx.data.listing.table import ListingColumn, ListingTable

_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
LITERAL_ADVICE = "If that is a class of its own, write literal_labels=true."
_OPTION = "label_column=NAME, or label_column=A+B+C for one-hot columns"
#: Rows that each have a value of their own suggest ids: a few if it has digits, else many.
_FEW_ROWS, _MANY_ROWS = 5, 30


@lru_cache(maxsize=256)
def flag(cell: str) -> bool | None:
    """What a cell such as 1, 0.0 or True says; None for any other cell."""
    return _FLAGS.get(class_name(cell).casefold())


def is_flags(column: ListingColumn) -> bool:
    return all(flag(cell) is not None for cell in column.cells)


def chosen_label_columns(table: ListingTable, choice: str | int) -> list[ListingColumn]:
    """One heading or position, or several, as A+B+C or FIRST..LAST."""
    known = {column.heading for column in table.columns}
    chosen = []
    for name in [str(choice)] if choice in known else str(choice).split("+"):
        first, dots, last = name.partition("..")
        if name in known or not dots:
            chosen.append(table.column(name))
            continue
        start, end = sorted(table.column(each).position for each in (first, last))
        chosen += [column for column in table.columns if start <= column.position <= end]
    return chosen


def find_label_columns(
    table: ListingTable, free: list[ListingColumn], classes: Collection[str], zero_row: str | None
) -> list[ListingColumn]:
    """One column of labels, or several one-hot columns."""
    if not free:
        raise CapsxError(f"{table.file} has no column of labels.")
    for known in headings.LABELS:
        headed = [column for column in free if headings.folded(column.heading or "") in known]
        if headed:
            if not _agree(headed) or _is_measurement(headed[0]):
                raise table.question("holds the labels", headed, _OPTION)
            return [min(headed, key=_is_numbers)]  # names say more than their numbers

    flags = [column for column in free if column.heading and _is_mostly_flags(column)]
    chosen = [column for column in flags if column.heading in classes]
    if chosen and zero_row is None and len(chosen) == len(classes):
        # The other classes' columns tell their rows from rows of zeros.
        return [column for column in flags if column in chosen or _excludes(column, chosen)]

    rest = [c for c in free if c.heading is None or not headings.is_identifier(c.heading)]
    if len(rest) == 1 and _may_be_labels(rest[0]):
        return rest
    rest = [column for column in rest if not headings.is_detail(column.heading or "")]
    if len(rest) > 1 and all(column.heading and _is_mostly_flags(column) for column in rest):
        return rest
    question = table.question("holds the labels", free, _OPTION)
    if may_hold_several_labels(free):
        raise CapsxError(f"{question} {MULTILABEL_ADVICE}")
    raise question


def one_hot_classes(columns: list[ListingColumn], zero_row: str | None) -> list[str]:
    """In the columns' order, and then the class of a row of zeros; none for a column of labels."""
    if len(columns) == 1 and zero_row is None:
        return []
    heading = columns[0].heading
    if len(columns) == 1 and (not heading or headings.is_label(heading)):
        raise CapsxError(f"zero_row= is for one-hot columns, and the labels are in {columns[0]}.")
    names = [*map(_one_hot_name, columns), *([] if zero_row is None else [zero_row])]
    return list(dict.fromkeys(names))


def read_one_hot(
    table: ListingTable, columns: list[ListingColumn], zero_row: str | None
) -> list[str]:
    for row, cells in enumerate(zip(*(column.cells for column in columns), strict=True)):
        hot = [str(column) for column, cell in zip(columns, cells, strict=True) if flag(cell)]
        if len(hot) > 1:
            raise CapsxError(
                f"{table.at(row)} marks {' and '.join(hot)}. {MULTILABEL_ADVICE} To use one column "
                "as a label of 0 or 1, name it with label_column=."
            )
    return [_hot_class(table, columns, row, zero_row) for row in range(len(table.lines))]


def read_labels(
    table: ListingTable, column: ListingColumn, literal: bool, vouched_for: Collection[str]
) -> list[str]:
    """A label that is `vouched_for` is a class, whatever it looks like."""
    cells = column.cells
    names = {cell: class_name(cell) for cell in dict.fromkeys(cells)}
    classes = set(names.values())
    for cell, name in names.items():
        are_tags = headings.folded(column.heading or "") == "tags" and " " in name
        if not (literal or name in vouched_for) and (are_tags or joins_classes(name, classes)):
            raise CapsxError(
                f"{table.at(cells.index(cell))}: the label {name!r} joins several classes. "
                f"{MULTILABEL_ADVICE} {LITERAL_ADVICE}"
            )
    for cell, name in names.items():
        if not name:
            fault = "is empty. Fill it or remove the row."
        elif literal or name in vouched_for:
            continue
        elif name.casefold() in MISSING:
            fault = f"is {name!r}, a missing value. Fill it or remove the row. {LITERAL_ADVICE}"
        else:
            continue
        raise CapsxError(f"{table.at(cells.index(cell))}: the label {fault}")
    return [names[cell] for cell in cells]


def _hot_class(
    table: ListingTable, columns: list[ListingColumn], row: int, zero_row: str | None
) -> str:
    hot = []
    for column in columns:
        cell = column.cells[row]
        if flag(cell) is None:
            raise CapsxError(
                f"{table.at(row)}: {column} is {cell!r}; one-hot columns hold 0 or 1. "
                f"{MULTILABEL_ADVICE}"
            )
        if flag(cell):
            hot.append(column)
    if hot:
        return _one_hot_name(hot[0])
    if zero_row is None:
        raise CapsxError(
            f"{table.at(row)} marks no class. If a row of zeros is a class of its own, name it, as "
            "in zero_row=normal. To leave such rows out, also list the others with classes=."
        )
    return zero_row


def _excludes(column: ListingColumn, others: list[ListingColumn]) -> bool:
    """Whether no row is marked both in it and in one of the others."""
    marked = [row for row, cell in enumerate(column.cells) if flag(cell)]
    return not any(flag(other.cells[row]) for other in others for row in marked)


def _one_hot_name(column: ListingColumn) -> str:
    return column.heading or str(column.position)


def _agree(columns: list[ListingColumn]) -> bool:
    """Whether all divide the rows in the same way, as a class's name and its number do."""
    combinations = set(zip(*(column.cells for column in columns), strict=True))
    return all(len(set(column.cells)) == len(combinations) for column in columns)


def _is_mostly_flags(column: ListingColumn) -> bool:
    return 2 * sum(flag(cell) is not None for cell in column.cells) > len(column.cells)


def _is_numbers(column: ListingColumn) -> bool:
    return all(re.fullmatch(r"-?\d+([.,]\d+)?([eE][-+]?\d+)?", cell) for cell in set(column.cells))


def _is_nearly_unique(column: ListingColumn) -> bool:
    return len(column.cells) >= _FEW_ROWS and len(set(column.cells)) > 0.8 * len(column.cells)


def _has_fractions(column: ListingColumn) -> bool:
    return any(re.search(r"[.,]", class_name(cell)) for cell in set(column.cells))


def _is_measurement(column: ListingColumn) -> bool:
    return _is_numbers(column) and _has_fractions(column) and _is_nearly_unique(column)


def _may_be_labels(column: ListingColumn) -> bool:
    """Whether a column that no heading vouches for can be taken for being the only one left."""
    heading = column.heading or ""
    if heading.casefold() != "y" and headings.is_detail(heading):
        return False
    if _is_numbers(column) and _has_fractions(column):
        return False
    has_digits = all(re.search(r"\d", cell) for cell in set(column.cells))
    return not (_is_nearly_unique(column) and (has_digits or len(column.cells) >= _MANY_ROWS))
