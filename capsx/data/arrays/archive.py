"""A NumPy `.npz`, whose arrays are measured by their headers before any is read."""

import contextlib
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from capsx.core.errors import CapsxError
from capsx.core.memory_limit import memory_limit_gb
from capsx.data.formats.npy import read_header

MEMORY_LIMIT_GB = 16
_DAMAGED = (
    *(OSError, ValueError, TypeError, EOFError, RuntimeError, SyntaxError, OverflowError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


@dataclass(frozen=True)
class StoredArray:
    path: Path
    member: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def name(self) -> str:
        return self.member.removesuffix(".npy")

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.name}, {self.dtype} of shape {self.shape}, takes {self.size / 2**30:,.2f} GB"

    def read(self) -> np.ndarray:
        if self.dtype.hasobject:
            raise CapsxError(f"Its {self.name} holds Python objects; save numbers and text.")
        limit = memory_limit_gb(MEMORY_LIMIT_GB)
        if self.size > limit * 2**30:
            raise CapsxError(
                f"Its {self}; the limit is {limit:g} GB. Save the images as files, which are read "
                "one at a time, or raise CAPSX_MAX_MEMORY_GB if the machine has that much."
            )
        with self.in_memory(), _opened(self.path) as archive:
            if self.size > archive.getinfo(self.member).file_size:
                raise ValueError("the header declares more than the file holds")
            with archive.open(self.member) as stream:
                return npy.read_array(stream, allow_pickle=False)

    @contextlib.contextmanager
    def in_memory(self) -> Iterator[None]:
        """Around work that may run out of memory because of this array."""
        try:
            yield
        except MemoryError as error:
            raise CapsxError(
                f"There is not enough memory: its {self}. Save the images as files, which are "
                "read one at a time."
            ) from error


def arrays_in(path: Path) -> list[StoredArray]:
    found = []
    with _opened(path) as archive:
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as stream:
                    found.append(StoredArray(path, member, *read_header(stream)))
    return found


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except CapsxError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise CapsxError(f"{path.name} cannot be opened: {error.strerror}.") from error
    except _DAMAGED as error:
        raise CapsxError(f"{path.name} is damaged or is no .npz.") from error
