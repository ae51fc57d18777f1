"""The cells of a CSV, in whichever dialect a spreadsheet saved it."""

import csv
import io
import re
import unicodedata
from pathlib import Path

from capsx.core.errors import CapsxError

DELIMITERS = ",;\t|"


def read_rows(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """(line number, trimmed cells) for each row that is not blank."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [_tidy(cell) for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise CapsxError(f"{path}, line {reader.line_num}: {error}.") from error
    return [(line, cells) for line, cells in rows if any(cells)]


def _tidy(cell: str) -> str:
    cell = unicodedata.normalize("NFC", cell).strip()
    kept_as_text = re.fullmatch(r'="(.*)"', cell)  # how Excel is told to leave 007 alone
    return kept_as_text[1] if kept_as_text else cell
