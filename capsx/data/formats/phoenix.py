"""MSTAR's radar chips and scenes: an ASCII header, then big-endian magnitudes, then phases."""

import re
from pathlib import Path

import numpy as np

from capsx.data.formats.stored import Header, StoredImage, check_size, finite_extremes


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


def header(path: Path) -> Header:
    return Header(_size(path), is_grey=True)


def _size(path: Path) -> tuple[int, int]:
    header = read_header(path)
    rows, columns = _number(header, "NumberOfRows"), _number(header, "NumberOfColumns")
    check_size(rows, columns)
    return rows, columns


def read(path: Path, as_labels: bool = False) -> StoredImage:
    """The magnitudes. A chip's are calibrated floats, clipped at 1; a full scene's are uint16."""
    header = {"native_header_length": "0", **read_header(path)}
    rows, columns = _size(path)
    native_header = _number(header, "native_header_length")
    start = _number(header, "PhoenixHeaderLength") + native_header
    bytes_per_pixel = (path.stat().st_size - start) / (rows * columns)
    if bytes_per_pixel < 4:
        raise ValueError(f"it is cut short of the {rows} x {columns} pixels that its header states")
    stored = np.fromfile(path, ">f4", rows * columns, offset=start)
    # A scene's magnitude and phase take 4 bytes, not 8, as do a chip's magnitudes with no phases.
    if native_header > 0:
        is_scene = bytes_per_pixel < 8
    else:
        is_scene = bytes_per_pixel == 4 and not _could_be_calibrated(stored)
    if is_scene:
        return StoredImage(stored.view(">u2")[: stored.size].reshape(rows, columns, 1), (0, 65535))
    finite_extremes(stored)
    magnitudes = stored.clip(0, 1, out=stored).reshape(rows, columns, 1)
    return StoredImage(magnitudes, (0, 1), windowed=True)


def _could_be_calibrated(magnitudes: np.ndarray) -> bool:
    """Pairs of uint16 that are read as floats come out negative, vanishing or huge."""
    return bool(magnitudes.min() >= 0 and 1e-6 < magnitudes.max() < 1e6)
