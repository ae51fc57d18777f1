"""One image in a NumPy `.npy` file. Pickles are never loaded."""

from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from capsx.data.formats.stored import (
    Header,
    Refusal,
    StoredImage,
    check_size,
    from_channels,
    volume,
)


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_first_version = npy_format.read_magic(stream) == (1, 0)
    read = (
        npy_format.read_array_header_1_0 if is_first_version else npy_format.read_array_header_2_0
    )
    shape, _, dtype = read(stream)
    return shape, dtype


def stored_shape(path: Path) -> tuple[int, ...]:
    return _mapped(path).shape


def _mapped(path: Path) -> np.ndarray:
    """Only its header is read. NumPy checks that the file holds as much as that states."""
    with path.open("rb") as stream:
        _, dtype = read_header(stream)
    if dtype.hasobject:
        raise Refusal("it holds pickled objects, which capsx never loads. Save an array of numbers")
    if dtype.kind not in "biuf":
        raise Refusal(f"it holds {dtype} values, and capsx reads real numbers")
    return np.load(path, mmap_mode="r", allow_pickle=False)


def _as_channels_last(pixels: np.ndarray) -> np.ndarray:
    shape = pixels.shape
    if pixels.ndim < 2:
        raise Refusal(f"it holds an array of shape {shape}, which is no image")
    while pixels.ndim > 3 and len(pixels) == 1:
        pixels = pixels[0]
    if pixels.ndim == 2:
        return pixels[..., None]
    if pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4):
        return pixels
    if pixels.ndim == 3 and len(pixels) in (1, 3):  # four planes are more often slices than RGBA
        return np.moveaxis(pixels, 0, -1)
    raise volume(f"an array of shape {shape}, where an image is grey, RGB or (H, W, 4) RGBA")


def header(path: Path) -> Header:
    mapped = _mapped(path)
    height, width, channels = _as_channels_last(mapped).shape
    check_size(height, width)
    return Header((height, width), channels == 1, mapped.dtype == np.uint8)


def read(path: Path, as_labels: bool = False) -> StoredImage:
    header(path)
    return from_channels(_as_channels_last(np.load(path, allow_pickle=False)))
