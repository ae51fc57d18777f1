"""Telling a file that is as capsx wrote it from one that a user made or edited.

Only a digest proves the first. Any other file is kept when a new one needs its name.
"""

import hashlib
import json
import logging
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from capsx.core.errors import WriteError
from capsx.runtime.atomic_files import check_writable, make_folder, unused_name, write_file

#: Written into each picture, so that it is never taken for data or for a file of the user's.
SOFTWARE = "capsx, with Matplotlib"

#: Holds the digests of the single files beside it. A `.capsx` folder would mark an output folder.
_RECORDS = ".capsx-files"


def write_own_file(file: str | os.PathLike[str], content: bytes) -> Path:
    """Write a file that lies outside an output folder."""
    path = check_writable(file)
    record_file, new = path.parent / _RECORDS / "files.json", hashlib.sha256(content).hexdigest()
    with locked(record_file.parent):
        record = _read_record(record_file)
        known = [*record.get(path.name, []), new]
        keep_if_edited(path, known)
        # Until the file is written, both versions are recorded, so that a kill disowns neither.
        write_file(record_file, json.dumps(record | {path.name: known}, indent=1))
        write_file(path, content)
        write_file(record_file, json.dumps(record | {path.name: [new]}, indent=1))
    return path


def keep_if_edited(file: Path, digests: Collection[str]) -> None:
    """Move what is at this path to a name beside it, unless it has one of these digests."""
    if os.path.lexists(file) and not has_digest(file, digests):
        with naming_failures(file.parent):
            announce_kept(file, file.rename(unused_name(file, "edited")))


def announce_kept(file: Path, kept: Path) -> None:
    logging.getLogger("capsx").warning(
        f"{file} may have been edited since capsx wrote it, so it is kept as {kept.name}."
    )


def has_digest(file: Path, digests: Collection[str]) -> bool:
    return file.is_file() and digest(file) in digests


def digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def locked(records: Path) -> Iterator[None]:
    """Be the only writer of this hidden folder's records."""
    make_folder(records.parent)
    lock = FileLock(make_folder(records) / "lock")
    with naming_failures(records.parent):
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def naming_failures(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(f"Cannot write in {folder}: {error.strerror}.") from error


def _read_record(file: Path) -> dict[str, list[str]]:
    """Empty if it is missing or damaged."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return {name: list(digests) for name, digests in json.loads(file.read_bytes()).items()}
    return {}
