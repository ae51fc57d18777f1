"""Text files, in whichever encoding an editor or a spreadsheet saved them."""

import re
from pathlib import Path

import charset_normalizer

from capsx.core.errors import CapsxError

MAX_BYTES = 2**30
# Only with "ascii" listed does the library prefer plausible UTF-8 to a Windows-1252 reading of it.
ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a\x00"))


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CapsxError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB.")
        return path.read_bytes()
    except OSError as error:
        raise CapsxError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252 text, with Unix line ends."""
    # File names do not read like prose, so the library is given almost none to judge. What
    # decides is then the byte-order mark, and whether the whole file is valid UTF-8.
    decoded = charset_normalizer.from_bytes(
        read_bytes(path), cp_isolation=ENCODINGS, threshold=100, steps=1, chunk_size=2
    ).best()
    if decoded is None or _is_binary(str(decoded)):
        raise CapsxError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    return re.sub(r"\r+\n|\r", "\n", str(decoded).translate(_INVISIBLE))


def _is_binary(text: str) -> bool:
    """Where every other character is null, nothing but plain ASCII is still what was written."""
    return "\0" in text[:2] and bool(re.search(r"[^\0\t\r\n -~]", text))
