"""The sheets of a workbook from Excel or LibreOffice, as rows of text."""

import io
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from capsx.core.errors import CapsxError, unknown_name
from capsx.data.listing.text import read_bytes

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_UNPACKED_BYTES = 2**29
MAX_CELLS = 20_000_000
_ZIP, _COMPOUND_FILE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class WorkbookSheet(NamedTuple):
    name: str
    #: From the sheet's first row and column, the empty ones too.
    rows: list[list[str]]


def is_workbook(file: Path) -> bool:
    """By content, since many programs save plain text as .xls."""
    with file.open("rb") as stream:
        return stream.read(4) in (_ZIP, _COMPOUND_FILE)


def read_sheets(file: Path, choice: str | int | None = None) -> list[WorkbookSheet]:
    """The sheet that is chosen by its name or position, or else all that are not hidden."""
    # Only a workbook needs this package, so all else runs on a machine that lacks it.
    from python_calamine import CalamineError, SheetTypeEnum, SheetVisibleEnum, load_workbook

    content = read_bytes(file)
    try:
        tells_merges = "content.xml" not in _checked_parts(file, content)  # all but .ods do
        with load_workbook(io.BytesIO(content)) as book:
            names = [
                sheet.name
                for sheet in book.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet
                and sheet.visible == SheetVisibleEnum.Visible
            ]
            if choice is not None:
                names = [_chosen(file, str(choice), book.sheet_names, names)]
            sheets = (book.get_sheet_by_name(n, load_merged_cells=tells_merges) for n in names)
            return [WorkbookSheet(sheet.name, _rows(file, sheet, tells_merges)) for sheet in sheets]
    except (CalamineError, zipfile.BadZipFile, NotImplementedError, OSError) as error:
        raise CapsxError(
            f"Cannot read {file} as a workbook: {error}. If it is an archive, unpack it. If it has "
            "a password, save a copy without one."
        ) from error


def _checked_parts(file: Path, content: bytes) -> list[str]:
    """The names in a zipped workbook, which may unpack to far more than its own size."""
    if not content.startswith(_ZIP):
        return []
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise CapsxError(
                f"{file} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**20} MB. If it "
                "is an archive, unpack it; if not, save its table as CSV."
            )
        return archive.namelist()


def _chosen(file: Path, choice: str, names: list[str], shown: list[str]) -> str:
    found = [name for name in names if name.strip().casefold() == choice.strip().casefold()]
    found += [name for position, name in enumerate(shown, 1) if str(position) == choice]
    if not found:
        raise unknown_name(f"sheet of {file}", choice, names)
    return found[0]


def _rows(file: Path, sheet: "CalamineSheet", tells_merges: bool) -> list[list[str]]:
    if sheet.end is None:
        return []
    height, width = sheet.end[0] + 1, sheet.end[1] + 1
    if height * width > MAX_CELLS:
        raise CapsxError(
            f"The sheet {sheet.name!r} of {file} has {height:,} rows of {width:,} cells; the limit "
            f"is {MAX_CELLS:,} cells. Delete stray cells, or save the table as CSV."
        )
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if tells_merges else []:
        for row in rows[top + 1 : bottom + 1] if left < width else []:
            if any(row):  # a label or a patient that spans rows is that of each
                row[left] = rows[top][left]
    return rows


def _text(value: object) -> str:
    """A workbook stores the id or label 7 as 7.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
