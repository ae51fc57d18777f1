"""Whether a file is a listing, and which images it names."""

from pathlib import Path

from capsx.core.errors import CapsxError
from capsx.data.formats.kinds import is_image
from capsx.data.listing.finder import ImageFinder
from capsx.data.listing.table import read_table

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def is_listing(path: Path) -> bool:
    """By its suffix, so that a faulty listing is reported, and else by what it holds."""
    if path.suffix.lower() in _SUFFIXES:
        return not path.is_dir()
    return bool(images_named(path))


def images_named(path: Path) -> set[Path]:
    """The image files that a table names, as absolute paths; none for any other file."""
    try:
        if not path.is_file() or is_image(path):
            return set()
        finder = ImageFinder(path.parent)
        table = read_table(path, finder)
        cells = {cell for column in table.columns for cell in column.cells if cell}
        return {Path(finder.find(cell)) for cell in cells if finder.knows(cell)}
    except (CapsxError, OSError):
        return set()
