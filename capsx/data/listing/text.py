"""Text files, in whichever encoding an editor or a spreadsheet saved them."""

import re
from pathlib import Path

import charset_normalizer

from capsx.core.errors import CapsxError

MAX_BYTES = 2**30
# Only with "ascii" listed does the library prefer plausible UTF-8 to a Windows-1252 reading of it.
ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a\x00"))


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252 text, with Unix line ends."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CapsxError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB.")
        content = path.read_bytes()
    except OSError as error:
        raise CapsxError(f"Cannot read {path}: {error.strerror}.") from error
    if content.startswith(_WORKBOOK_SIGNATURES):
        raise CapsxError(f"{path} is a workbook or an archive, not text. Save it as CSV.")
    # File names do not read like prose, so the library is given almost none to judge. What
    # decides is then the byte-order mark, and whether the whole file is valid UTF-8.
    decoded = charset_normalizer.from_bytes(
        content, cp_isolation=ENCODINGS, threshold=100, steps=1, chunk_size=2
    ).best()
    if decoded is None:
        raise CapsxError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    text = re.sub(r"\r+\n|\r", "\n", str(decoded).translate(_INVISIBLE))
    if 0 in content[:2] and re.search(r"[^\t\n -~]", text):  # all but ASCII would be garbled
        raise CapsxError(f"{path} is UTF-16 with no byte-order mark. Save it as UTF-8.")
    return text
