"""The cells of a CSV, in whichever encoding and dialect a spreadsheet saved it."""

import codecs
import csv
import io
import re
import unicodedata
from pathlib import Path

from capsx.core.errors import CapsxError

MAX_BYTES = 2**30
DELIMITERS = ",;\t|"
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a\x00"))


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252 text, with Unix line ends."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CapsxError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB.")
        content = path.read_bytes()
    except OSError as error:
        raise CapsxError(f"Cannot read {path}: {error.strerror}.") from error
    if content[:4] in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise CapsxError(f"{path} is a workbook or an archive, not text. Save it as CSV.")
    if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        text = content.decode("utf-16", errors="replace")
    elif 0 in content[:2]:
        text = content.decode("utf-16-le" if content[0] else "utf-16-be", errors="replace")
    else:
        try:
            text = content.decode("utf-8")
        except UnicodeDecodeError:
            text = content.decode("cp1252", errors="replace")
    return re.sub(r"\r+\n|\r", "\n", text.translate(_INVISIBLE))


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
