"""Text that any file or console can take, whatever its encoding."""

import codecs
import sys

#: An `errors=` handler that spells out what an encoding lacks.
SPELL_OUT = "capsx-spell-out"
_PLAIN = {"↑": "^", "↓": "v", "±": "+/-", "…": "..."}


def _spelled(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # how Python holds a stray byte of a file name
        return f"\\x{ord(character) - 0xDC00:02x}"
    return _PLAIN.get(character) or ascii(character)[1:-1]


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(map(_spelled, error.object[error.start : error.end])), error.end


codecs.register_error(SPELL_OUT, _spell_out)


def readable(text: str, encoding: str = "utf-8") -> str:
    r"""`text`, with an escape for each stray byte of a file name and for what `encoding` lacks.

    >>> print(readable("caf\udce9.png"), readable("deletion ↓", "cp1252"))
    caf\xe9.png deletion v
    """
    return text.encode(encoding, SPELL_OUT).decode(encoding)


def show(*lines: str) -> None:
    """Print lines from the library, which leaves the user's streams as they are."""
    print(readable("\n".join(lines), getattr(sys.stdout, "encoding", None) or "utf-8"))
