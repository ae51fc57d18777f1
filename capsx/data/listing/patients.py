"""Which column of a listing names each image's patient, or another unit that no split may divide."""

import re

from capsx.data.listing import headings
from capsx.data.listing.labels import is_flags
from capsx.data.listing.table import ListingColumn, ListingTable
from capsx.data.splits.groups import group_name, is_blank

_ID = "(?:id|ids|uid|instanceuid|identifier|no|nr|num|number|code|name|key|idx|index)"
_PERSON = re.compile(
    rf"(?:anon[a-z]*?|unique|source|original)?"
    rf"(?:(?:patient|subject|subj|participant|person|individual|donor|volunteer)s?{_ID}?"
    rf"|(?:pat|pt|animal)(?:id|no|num|number)|pid|mrn)"
)
#: Smaller units, which serve where no person is named.
_PART = re.compile(
    rf"(?:case|lesion|nodule|study|exam|slide|specimen|video|recording){_ID}?"
    rf"|(?:group|series|scan|volume|eye)(?:id|uid|instanceuid)"
)
_FEW = 10
_OPTION = "group_column=, or write group_column=false if the images are independent"


def find_group_column(
    table: ListingTable, free: list[ListingColumn], is_one_split: bool
) -> ListingColumn | None:
    """With `is_one_split`, a value that occurs once may occur again in another listing."""
    filled = [column for column in free if _names(column)]
    found = [column for column in filled if _PERSON.fullmatch(_heading(column))]
    found = found or [column for column in filled if _PART.fullmatch(_heading(column))]
    if not is_one_split and not any(map(_repeats, found)):
        # Nothing is tied here, but a patient may come again in the data that a model is scored on.
        found = [column for column in found if _is_complete_list_of_people(column)]
    if not found:
        return None
    widest = min(found, key=lambda column: len(set(_names(column))))
    if _may_be_kinds(widest) or not all(_lies_within(column, widest) for column in found):
        raise table.question("names the patients, if any does", found, _OPTION)
    return widest


def _heading(column: ListingColumn) -> str:
    return headings.folded(column.heading or "")


def _names(column: ListingColumn) -> list[str]:
    return [group_name(cell) for cell in column.cells if not is_blank(cell)]


def _repeats(column: ListingColumn) -> bool:
    names = _names(column)
    return len(set(names)) < len(names)


def _is_complete_list_of_people(column: ListingColumn) -> bool:
    return bool(_PERSON.fullmatch(_heading(column))) and not any(map(is_blank, column.cells))


def _may_be_kinds(column: ListingColumn) -> bool:
    """Such as a `case` that is upper or lower, or a `patient` that is yes or no."""
    if re.search(f"{_ID}$", _heading(column)) or not _repeats(column):
        return False
    names = set(_names(column))
    are_words = len(names) <= _FEW and not all(re.search(r"\d", name) for name in names)
    return (
        is_flags(column) or names <= {"yes", "no"} or (are_words and _heading(column) != "patient")
    )


def _lies_within(column: ListingColumn, wider: ListingColumn) -> bool:
    """Whether the rows that share a value of `column` all share one of `wider`."""
    cells = zip(column.cells, wider.cells, strict=True)
    pairs = {
        (group_name(inner), group_name(outer)) for inner, outer in cells if not is_blank(inner)
    }
    return len(pairs) == len(set(_names(column)))
