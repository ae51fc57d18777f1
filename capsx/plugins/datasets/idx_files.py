"""The IDX file format."""

import gzip
import math
import struct
import zlib
from io import BufferedIOBase
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from capsx.core import CapsxError

#: EMNIST's largest file has 547 MB.
MAX_BYTES = 2**30
_CHUNK_BYTES = 2**22


def read_idx(path: Path, axes: int) -> Tensor:
    """An IDX file of bytes, gzipped or not, whatever its name says."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            shape = _read_shape(stream, path, axes)
            content = _read_content(stream, path, math.prod(shape))
    except (OSError, EOFError, zlib.error) as error:
        raise CapsxError(f"{path} is truncated or damaged ({error}). Fetch it again.") from error
    return torch.from_numpy(np.frombuffer(content, np.uint8).reshape(shape))


def _read_shape(stream: BufferedIOBase, path: Path, axes: int) -> tuple[int, ...]:
    header = stream.read(4 + 4 * axes)
    if header[:4] != bytes([0, 0, 8, axes]) or len(header) < 4 + 4 * axes:
        raise CapsxError(f"{path} is not an IDX file of bytes with {axes} axes. Fetch it again.")
    shape = struct.unpack(f">{axes}I", header[4:])
    if not 0 < math.prod(shape) <= MAX_BYTES:
        raise CapsxError(
            f"{path} is damaged or too large: its header promises {math.prod(shape):,} bytes, "
            f"and capsx reads from 1 to {MAX_BYTES:,}."
        )
    return shape


def _read_content(stream: BufferedIOBase, path: Path, size: int) -> bytearray:
    """In chunks, so that neither a false header nor a file that unpacks without end takes memory."""
    content = bytearray()
    while chunk := stream.read(min(_CHUNK_BYTES, size + 1 - len(content))):
        content += chunk
    if len(content) != size:
        held = "more" if len(content) > size else f"{len(content):,}"
        raise CapsxError(
            f"{path} is truncated or damaged: its header promises {size:,} bytes, and it holds "
            f"{held}. Fetch it again."
        )
    return content
