"""Which columns of a listing hold its images, masks and splits, and each row's split."""

from capsx.core.errors import CapsxError
from capsx.data.listing import headings
from capsx.data.listing.finder import ImageFinder, is_image_name
from capsx.data.listing.labels import flag, is_flags
from capsx.data.listing.table import ListingColumn, ListingTable
from capsx.data.splits.names import split_mentioned, split_named

_SAMPLE = 50
_SPLIT_OPTION = "split_column=, or write split_column=false to use no splits"


def find_mask_column(table: ListingTable, free: list[ListingColumn]) -> ListingColumn | None:
    found = [
        column
        for column in free
        if headings.folded(column.heading or "") in headings.MASKS
        or (headings.mentions_masks(column.heading or "") and is_image_name(column.cells[0]))
    ]
    if len(found) > 1:
        raise table.question("holds the masks", found, "mask_column=")
    return found[0] if found else None


def find_path_column(
    table: ListingTable, free: list[ListingColumn], finder: ImageFinder
) -> ListingColumn:
    """The column of image names or, if there is none, of ids that images are named by."""
    found = [column for column in free if any(map(is_image_name, column.cells[:_SAMPLE]))]
    if not found:
        found = [column for column in free if _holds_ids(column, finder)]
    headed = [c for c in found or free if headings.folded(c.heading or "") in headings.PATHS]
    # Where images are numbered, pandas' index, which has no heading, looks like their ids.
    found = headed or [column for column in found if column.heading != ""] or found
    if not found:
        found = [c for c in free if c.heading != "" and _holds_ids(c, finder, loosely=True)]
    if len(found) > 1:
        raise table.question("names the images", found, "path_column=")
    if not found:
        raise CapsxError(
            f"No column of {table.file} names images in or below {finder.root}. Name their folder "
            "with images=, or the column with path_column=."
        )
    return found[0]


def _holds_ids(column: ListingColumn, finder: ImageFinder, loosely: bool = False) -> bool:
    sample = column.cells[:_SAMPLE]
    known = {cell for cell in sample if cell and finder.knows(cell, loosely)}
    return 2 * len(known) > len(sample) and not headings.is_label(column.heading or "")


def find_split_column(
    table: ListingTable, free: list[ListingColumn], needs_label: bool
) -> ListingColumn | None:
    """The one column that has names of splits in it, or is a flag such as is_train."""
    if needs_label and len(free) == 1 and not all(map(split_named, set(free[0].cells))):
        return None  # these are the labels, and "train" may be a vehicle
    found = [column for column in free if _names_splits(column) or _is_split_flag(column, free)]
    if len(found) > 1:
        raise table.question("holds the splits", found, _SPLIT_OPTION)
    return found[0] if found else None


def read_splits(table: ListingTable, column: ListingColumn, was_chosen: bool) -> list[str]:
    flagged = split_mentioned(column.heading or "")
    if flagged and any(flag(cell) is not None for cell in column.cells):
        for row, cell in enumerate(column.cells):
            if flag(cell) is None:
                raise CapsxError(f"{table.at(row)}: {column} is {cell!r}; write 0 or 1.")
        otherwise = "test" if flagged == "train" else "train"
        return [flagged if flag(cell) else otherwise for cell in column.cells]
    read = split_mentioned if was_chosen else split_named
    splits = {cell: read(cell) or "" for cell in set(column.cells)}
    for row, cell in enumerate(column.cells):
        if not splits[cell]:
            advice = "If that column holds no splits, write split_column=false."
            if split_mentioned(cell):
                advice += f" To read it as {split_mentioned(cell)}, name it with split_column=."
            raise CapsxError(
                f"{table.at(row)}: the split is {cell!r} in {column}; write train, validation or "
                f"test. {advice}"
            )
    return [splits[cell] for cell in column.cells]


def _names_splits(column: ListingColumn) -> bool:
    values = set(column.cells)
    if headings.is_label(column.heading or ""):
        return len(values) > 1 and all(map(split_named, values))
    words = headings.words(column.heading or "")
    if headings.folded(column.heading or "") in headings.SPLITS or "split" in words:
        return True
    if len(values) > 20:  # ids or free text, in which "test" may turn up by chance
        return False
    mentioned = set(map(split_mentioned, values)) - {None}
    return any(map(split_named, values)) or len(mentioned) > 1


def _is_split_flag(column: ListingColumn, free: list[ListingColumn]) -> bool:
    all_words = headings.words(column.heading or "")
    words = [word for word in all_words if word not in ("is", "in", "for")]
    if not split_named("".join(words)):
        return False
    if words != all_words or not is_flags(column):
        # An is_train with a stray value is taken too, so that the value is named.
        return any(flag(cell) is not None for cell in column.cells)
    flags = [[bool(flag(cell)) for cell in other.cells] for other in free if is_flags(other)]
    is_one_hot_class = len(flags) > 1 and all(sum(row) == 1 for row in zip(*flags, strict=True))
    return not is_one_hot_class
