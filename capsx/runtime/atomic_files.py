"""Writes that leave either the old file or the whole new one."""

import itertools
import os
import secrets
from contextlib import suppress
from pathlib import Path

from capsx.core.errors import WriteError
from capsx.runtime.text_output import SPELL_OUT

TEMPORARY_SUFFIX = ".capsx-part"


def make_folder(folder: str | os.PathLike[str]) -> Path:
    """Create a folder for output, and refuse at once one that cannot be written."""
    path = Path(folder).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is a file" if path.is_file() else error.strerror
        raise WriteError(f"Cannot use {path} as an output folder: {cause}.") from error
    if not os.access(path, os.W_OK):
        raise WriteError(f"Cannot write in {path}: permission denied.")
    return path


def check_writable(file: str | os.PathLike[str]) -> Path:
    """Make sure, before long work, that a file can be written at this path."""
    path = Path(file).expanduser()
    if os.path.isdir(path):
        raise WriteError(f"{path} is a folder; give the name of a file.")
    make_folder(path.parent)
    return path


def unused_name(file: Path, word: str) -> Path:
    """The first of `name.word-1.suffix`, `name.word-2.suffix` and so on that does not exist."""
    names = (file.with_stem(f"{file.stem}.{word}-{number}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def write_file(file: str | os.PathLike[str], content: bytes | str) -> Path:
    """Write under a temporary name, then rename."""
    path = check_writable(file)
    temporary = path.with_name(f".{secrets.token_hex(6)}{TEMPORARY_SUFFIX}")
    try:
        with temporary.open("wb") as stream:
            stream.write(content.encode(errors=SPELL_OUT) if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    except OSError as error:
        raise WriteError(
            f"Cannot write {path}: {error.strerror}. What was written before is intact."
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()
    return path
