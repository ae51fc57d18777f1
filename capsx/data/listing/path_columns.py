"""Which columns of a listing name its images and their masks."""

from capsx.core.errors import CapsxError
from capsx.data.listing import headings
from capsx.data.listing.finder import ImageFinder, is_image_name
from capsx.data.listing.table import ListingColumn, ListingTable

_SAMPLE = 50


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
    if len(found) > 1:
        raise table.question("names the images", found, "path_column=")
    if not found:
        raise CapsxError(
            f"No column of {table.file} names images in or below {finder.root}. Name their folder "
            "with images=, or the column with path_column=."
        )
    return found[0]


def _holds_ids(column: ListingColumn, finder: ImageFinder) -> bool:
    sample = column.cells[:_SAMPLE]
    known = {cell for cell in sample if cell and finder.knows(cell)}
    return 2 * len(known) > len(sample) and not headings.is_label(column.heading or "")
