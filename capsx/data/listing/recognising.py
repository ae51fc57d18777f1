"""Whether a file is a listing, and which images it names."""

from pathlib import Path

from capsx.core.errors import CapsxError
from capsx.data.formats.kinds import is_image, reader_for
from capsx.data.listing import workbook
from capsx.data.listing.finder import ImageFinder
from capsx.data.listing.legend import Row
from capsx.data.listing.renamed import under_renamed_folder
from capsx.data.listing.table import read_pages

_SUFFIXES = (".csv", ".tsv", ".txt", *workbook.SUFFIXES)
#: A larger file that is not named as a listing is not read to see if it is one.
_MAX_UNNAMED_BYTES = 2**26
_SAMPLE_ROWS = 200


def is_listing(path: Path) -> bool:
    """By its suffix, so that a faulty listing is reported, and else by its holding a table."""
    if path.suffix.lower() in _SUFFIXES:
        return not path.is_dir()
    return any(len(rows) > 1 and _is_divided(rows) for rows in _pages(path))


def images_named(path: Path) -> set[Path]:
    """The image files that a table names, as absolute paths; none for any other file."""
    finder = ImageFinder(path.parent)
    named: set[str] = set()
    try:
        for rows in _pages(path):
            for index in range(max((len(cells) for _, cells in rows[:_SAMPLE_ROWS]), default=0)):
                column = [cells[index] for _, cells in rows if any(cells[index : index + 1])]
                named |= _files_of(column, finder)
    except (CapsxError, OSError):
        return set()
    return set(map(Path, named))


def has_labels(path: Path) -> bool:
    return any(map(_is_divided, _pages(path)))


def _is_divided(rows: list[Row]) -> bool:
    """Whether most rows have room for a label beside the image."""
    return 2 * sum(sum(map(bool, cells)) > 1 for _, cells in rows) > len(rows)


def _files_of(column: list[str], finder: ImageFinder) -> set[str]:
    sample = column[:_SAMPLE_ROWS]
    known = {cell for cell in sample if finder.knows(cell)}
    # Labels such as 0 and 1 may be the names of images too, but they repeat.
    if all(map(str.isdecimal, known)) and 2 * len(known) < len(sample):
        column = [cell for cell in column if "/" in cell or "\\" in cell]
        return set(under_renamed_folder(column, finder).values())
    return {file for cell in set(column) for file in finder.candidates(cell)}


def _pages(path: Path) -> list[list[Row]]:
    """The rows of each sheet, or of the text; nothing for a file that is neither."""
    try:
        if not path.is_file() or is_image(path):
            return []
        if path.suffix.lower() not in _SUFFIXES:
            reader_for(path)  # refuses drawings that are text, such as SVG
            if path.stat().st_size > _MAX_UNNAMED_BYTES:
                return []
        return [page.rows for page in read_pages(path)]
    except (CapsxError, OSError):
        return []
