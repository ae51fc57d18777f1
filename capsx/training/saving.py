"""Writing a checkpoint without losing what was at its path."""

import io
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from capsx.core import Architecture, CapsxError
from capsx.core.errors import WriteError
from capsx.runtime.atomic_files import check_writable, unused_name, write_file
from capsx.runtime.tensor_files import metadata
from capsx.training import checkpoint


def save(model: Architecture, path: str | os.PathLike[str]) -> None:
    """Write a model made by `build` or `load` to one file.

    Another model's checkpoint at that path is kept beside it, as `NAME.earlier-1.safetensors`.

    Raises:
        CapsxError: for a wrapped model, or if the file cannot be written, is in use by a training,
            or exists and is not a checkpoint.
    """
    file, content = check_destination(path), checkpoint.to_bytes(model)
    if _header_of(file).get("checksum") != metadata(io.BytesIO(content))["checksum"]:
        keep_earlier(file)
    write_file(file, content)


def check_destination(out: str | os.PathLike[str]) -> Path:
    """Refuse a path that holds anything but a checkpoint, or that a training is writing."""
    path = Path(out).expanduser()
    if os.path.exists(path) and not os.path.isdir(path) and not _is_checkpoint_or_empty(path):
        raise CapsxError(
            f"{path} exists and is not a capsx checkpoint, so it is not replaced. Choose another "
            "name, or move that file."
        )
    if os.path.exists(_lock_file(check_writable(path))):
        _acquire(path).release()
    return path


def beside(out: Path, suffix: str) -> Path:
    """A file that belongs to the checkpoint `out`."""
    return out.with_name(f"{out.stem}{suffix}")


def check_replaceable(file: Path, is_own: bool, what: str) -> None:
    if file.exists() and not is_own:
        raise CapsxError(
            f"{what} would replace {file}, which capsx did not write. Move that file, or choose "
            "another out= name."
        )


@contextmanager
def reserved(out: str | os.PathLike[str]) -> Iterator[Path]:
    """Be the only training that writes `out`. The system frees the lock of a killed process."""
    path = check_destination(out)
    lock = _acquire(path)
    try:
        yield path
    finally:
        lock.release()


def keep_earlier(path: Path) -> None:
    """Copy the checkpoint that is about to be replaced, if there is one, to a name beside it."""
    if path.is_file() and path.stat().st_size:
        kept = write_file(unused_name(path, "earlier"), path.read_bytes())
        logging.getLogger("capsx").warning(f"The earlier {path.name} is kept as {kept}.")


def _lock_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def _acquire(path: Path) -> FileLock:
    lock = FileLock(_lock_file(path), timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise CapsxError(
            f"Another training is writing {path}. Wait for it, or choose another file."
        ) from error
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror}.") from error
    return lock


def _is_checkpoint_or_empty(path: Path) -> bool:
    """An empty file, as `tempfile` makes, has nothing to lose."""
    if not path.is_file():
        return False
    return not path.stat().st_size or _header_of(path).get("format") == "capsx-checkpoint"


def _header_of(path: Path) -> dict[str, str]:
    """Empty if there is no such safetensors file."""
    try:
        with path.open("rb") as stream:
            return metadata(stream)
    except (OSError, ValueError, TypeError):
        return {}
