"""Which columns of a listing hold several labels for each image, and what each row says."""

import re
from collections.abc import Collection

import numpy as np

from capsx.core.errors import CapsxError
from capsx.data.class_names import match_names
from capsx.data.labels.cells import is_blank_cell, mark, sets_of_lists
from capsx.data.labels.marks import LabelSet, MultilabelOptions, sets_of_columns, settled_marks
from capsx.data.listing import headings
from capsx.data.listing.table import ListingColumn, ListingTable
from capsx.drawing.words import listed

_OPTION = "label_column=NAME for a list, or label_column=A+B+C or label_column=FIRST..LAST"
_LISTS = re.compile(r"(label|class|tag|finding|diagnosis|genre)(e?s)?\d*|categories|attributeids")
#: Columns that are no classes, even where they hold only 0 and 1.
_NO_CLASSES = re.compile(r"(patient)?(sex|gender|age)|k?fold|weight|followup|(patient|subject)id")
#: Words of columns that may be classes, or may describe the patient or the picture.
_DOUBTFUL = {
    *("male", "female", "sex", "gender", "smoker", "smoking", "patient", "subject", "site"),
    *("view", "frontal", "lateral", "laterality", "side", "scanner", "hospital", "contrast"),
    *("quality", "valid", "validation", "test", "exclude", "excluded", "include", "included"),
    *("verified", "checked", "reviewed", "confidence", "augmented", "split", "fold"),
}


def holds_marks(column: ListingColumn) -> bool:
    """Whether most of its filled cells are such as 1, 0 or yes. A stray one is named later."""
    filled = [cell for cell in column.cells if not is_blank_cell(cell)]
    return 2 * sum(mark(cell) is not None for cell in filled) > len(filled)


def may_hold_several_labels(columns: list[ListingColumn]) -> bool:
    return sum(holds_marks(column) or _is_headed_as_list(column) for column in columns) > 1


def find_multilabel_columns(
    table: ListingTable, free: list[ListingColumn], classes: Collection[str]
) -> list[ListingColumn]:
    """A column for each class, or those that list classes."""
    if not free:
        raise CapsxError(f"{table.file} has no column of labels.")
    named = match_names([column.heading or "" for column in free], list(classes))
    if classes and len(named) == len(classes):
        return [column for column in free if column.heading in named]
    rest = [column for column in free if not _is_no_class(column)]
    marks = [column for column in rest if holds_marks(column)]
    lists = [column for column in free if _is_headed_as_list(column) and column not in marks]
    if lists:
        are_numbered = all(re.search(r"\d", column.heading or "") for column in lists)
        text = " ".join({cell for column in lists for cell in column.cells})
        repeat_the_list = all((column.heading or "?") in text for column in marks)
        if (are_numbered or len(lists) == 1) and repeat_the_list:
            return lists
        raise table.question("holds the labels", lists + marks, _OPTION)
    if not marks:
        rest = [column for column in rest if not headings.is_detail(column.heading or "")]
        if len(rest) != 1:
            raise table.question("holds the labels", free, _OPTION)
        return rest

    # A class may be blank throughout. Anything else among the classes casts doubt on some of them.
    run = free[free.index(marks[0]) : free.index(marks[-1]) + 1]
    run = [column for column in run if not _is_no_class(column)]
    doubted = [
        column
        for column in run
        if (column not in marks and not all(map(is_blank_cell, column.cells)))
        or _DOUBTFUL.intersection(headings.words(column.heading or ""))
        or (len(run) > 1 and headings.is_label(column.heading or ""))
    ]
    if doubted:
        raise CapsxError(
            f"Cannot tell which columns of {table.file} are classes: {listed(map(str, run), 20)} "
            f"may be, but {doubted[0]} is in doubt. Name them with label_column=A+B+C or "
            "label_column=FIRST..LAST."
        )
    return run


def read_label_sets(
    table: ListingTable,
    columns: list[ListingColumn],
    options: MultilabelOptions,
    vouched_for: Collection[str],
    notes: list[str],
    literal: bool = False,
) -> list[LabelSet]:
    rows = list(zip(*(column.cells for column in columns), strict=True))
    are_lists = all(map(_is_headed_as_list, columns)) and not all(map(_is_all_marks, columns))
    # Numbers in columns such as "edema" and "mass" are no names of classes, whatever they are.
    are_numbers = len(columns) > 1 and any(map(_holds_numbers, columns))
    are_marks = not are_lists and (are_numbers or any(map(holds_marks, columns)))
    if len(columns) == 1 and (not columns[0].heading or _is_headed_as_list(columns[0])):
        are_marks = False  # 0 and 1 are the names of classes
    for column in columns if are_marks else ():
        for row, cell in enumerate(column.cells):
            if mark(cell) is None:
                raise CapsxError(
                    f"{table.at(row)}: {column} is {cell!r}; a class's column holds 1, 0, -1 or a "
                    f"blank. If it is no class, name those that are with {_OPTION}."
                )
    try:
        if not are_marks:
            return sets_of_lists(rows, options, vouched_for, notes, literal)
        values = np.array([list(map(mark, row)) for row in rows], float)
        names = [column.heading or str(number) for number, column in enumerate(columns)]
        return sets_of_columns(settled_marks(values, options, notes), names)
    except CapsxError as error:
        raise CapsxError(f"{table.file}: {error}") from None


def _holds_numbers(column: ListingColumn) -> bool:
    filled = set(column.cells) - {""}
    return bool(filled) and all(re.fullmatch(r"-?[\d.,]+", cell) for cell in filled)


def _is_all_marks(column: ListingColumn) -> bool:
    return all(mark(cell) is not None for cell in set(column.cells))


def _is_headed_as_list(column: ListingColumn) -> bool:
    heading = column.heading or ""
    return headings.is_label(heading) or bool(_LISTS.fullmatch(headings.folded(heading)))


def _is_no_class(column: ListingColumn) -> bool:
    if column.heading is None:
        return False
    is_personal = _NO_CLASSES.fullmatch(headings.folded(column.heading))
    return bool(is_personal) or headings.is_identifier(column.heading)
