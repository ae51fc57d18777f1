"""MSTAR's radar chips and scenes: an ASCII header, then big-endian magnitudes, then phases."""

import re
from pathlib import Path

import numpy as np

from capsx.data.image_formats.stored import StoredImage, check_size, finite_extremes


def starts_as_phoenix(start: bytes) -> bool:
    return b"[PhoenixHeaderVer" in start[:32]


def is_phoenix(path: Path) -> bool:
    """Whether the file starts as a Phoenix chip does. Its suffix says nothing."""
    with path.open("rb") as stream:
        return starts_as_phoenix(stream.read(32))


def read_header(path: Path) -> dict[str, str]:
    """The keys and values of a Phoenix chip's header."""
    with path.open("rb") as stream:
        text = stream.read(16384).partition(b"[EndofPhoenixHeader]")[0].decode("latin-1")
    return {key: value.strip() for key, value in re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE)}


def _number(header: dict[str, str], key: str) -> int:
    if key not in header:
        raise ValueError(f"its Phoenix header has no {key}")
    if not header[key].isdecimal():
        raise ValueError(f"its Phoenix header gives {key} as {header[key][:20]!r}")
    return int(header[key])


def size(path: Path) -> tuple[int, int]:
    header = read_header(path)
    rows, columns = _number(header, "NumberOfRows"), _number(header, "NumberOfColumns")
    check_size(rows, columns)
    return rows, columns


def read(path: Path) -> StoredImage:
    """The magnitudes. A chip's are calibrated floats that rarely pass 1; a scene's are uint16."""
    header = {"native_header_length": "0", **read_header(path)}
    rows, columns = size(path)
    native_header = _number(header, "native_header_length")
    start = _number(header, "PhoenixHeaderLength") + native_header
    bytes_per_pixel = (path.stat().st_size - start) / (rows * columns)
    if bytes_per_pixel < 4:
        raise ValueError(f"it is cut short of the {rows} x {columns} pixels that its header states")
    # A scene keeps the radar's own header, and its magnitude and phase take 4 bytes, not 8.
    is_scene = native_header > 0 and bytes_per_pixel < 8
    stored = np.fromfile(path, ">u2" if is_scene else ">f4", rows * columns, offset=start)
    magnitudes = stored.reshape(rows, columns, 1)
    if is_scene:
        return StoredImage(magnitudes, (0, 65535))
    finite_extremes(magnitudes)
    return StoredImage(magnitudes, (0, 1), windowed=True)
