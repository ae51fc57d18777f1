"""Images as they are saved in arrays: their axes, and the values that they store."""

import dataclasses
import math
import warnings

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from capsx.core.errors import CapsxError, CapsxWarning
from capsx.core.preprocessing import unit_floats
from capsx.data.arrays.archive import StoredArray
from capsx.data.depths import StoredRange, check_one_depth, middle_of, misreading, usual_high
from capsx.data.pixel_range import (
    EIGHT_BITS,
    SIXTEEN_BITS,
    UNIT,
    PixelRange,
    StoredValues,
    fitting_range,
)

_MOST_COLOURS, _MOST_BANDS = 4, 16
_ROUNDING = 1e-5  # resizing leaves values such as 1.0000001


def read_images(stored: StoredArray, channels: str | None) -> np.ndarray:
    """(N, C, H, W), with the stored values."""
    if stored.dtype.kind not in "biufO":
        raise CapsxError(f"Images must be real numbers, got {stored.dtype}.")
    are_last = _channels_are_last(stored.shape, channels) if stored.dtype.kind != "O" else False
    return _arranged(stored.read(), are_last)


def channels_first(array: np.ndarray) -> np.ndarray:
    """(N, C, H, W), from images that are in memory."""
    return _arranged(array, _channels_are_last(array.shape, None))


def _arranged(array: np.ndarray, are_last: bool) -> np.ndarray:
    if array.ndim == 3:
        array = array[:, None]
    return np.ascontiguousarray(rearrange(array, "n h w c -> n c h w") if are_last else array)


def _channels_are_last(shape: tuple[int, ...], channels: str | None) -> bool:
    if channels not in (None, "first", "last"):
        raise CapsxError(f"channels= is first or last, got {channels!r}.")
    volumes = f"Its images, of shape {shape}, are 3D volumes. Open them with spatial_axes=3"
    if len(shape) == 5:
        raise CapsxError(f"{volumes}.")
    if len(shape) not in (3, 4) or 0 in shape:
        raise CapsxError(f"Images must be (N, H, W), (N, H, W, C) or (N, C, H, W), got {shape}.")
    if len(shape) == 3 or channels:
        return len(shape) == 4 and channels == "last"
    count = min(shape[1], shape[3])
    if count > _MOST_BANDS or (count > _MOST_COLOURS and count >= shape[2]):
        raise CapsxError(f"{volumes}, or say channels=first or channels=last if they are bands.")
    if count > _MOST_COLOURS:
        message = (
            f"Images of shape {shape} are read as {count} channels. If they are volumes, say "
            "spatial_axes=3; if not, say channels=first or channels=last."
        )
        warnings.warn(message, CapsxWarning, stacklevel=1)
    return shape[3] < shape[1]


def values_and_range(
    images: np.ndarray, training: StoredArray | None
) -> tuple[StoredValues, PixelRange | None]:
    """What a split stores, and the range that fits the training images, if it is not those itself.

    The range is None for 8 bits and for floats in 0 to 1.
    """
    values, pixel_range = fitted(images, "Images")
    if pixel_range and values.low >= 0 and not values.are_bytes:
        check_one_depth(_highs(images), lambda index: middle_of(images[index]), "image {}".format)
    if training is None or training.dtype.kind not in "biuf" or not training.size:
        return values, pixel_range
    if images.dtype == training.dtype == np.uint8 and pixel_range is None:
        return values, None  # ordinary bytes, for which a large training split need not be read
    trained, trained_range = fitted(training.read(), f"Its {training.name}")
    if pixel_range is None and trained_range is None:
        return values, None  # one split may be divided by 255 already, and each type says so
    return dataclasses.replace(values, own=trained.own, readable=trained.readable), trained_range


def fitted(images: np.ndarray, what: str) -> tuple[StoredValues, PixelRange | None]:
    """What the images store, and the range that fits them."""
    low, high = _extremes(images, what)
    own = _own_range(images.dtype, low, high)
    are_bytes = own == EIGHT_BITS and high > 1
    values = StoredValues(low, high, own, readable=own is not None, are_bytes=are_bytes)
    if own == UNIT or high == low == 0 or (are_bytes and images.dtype.itemsize != 2):
        return values, None
    if are_bytes:
        return values, (0.0, 255.0)
    return values, fitting_range(low, high if low < 0 else usual_high(_highs(images)))


def _highs(images: np.ndarray) -> list[float]:
    return images.max(axis=tuple(range(1, images.ndim))).astype(float).tolist()


def _extremes(array: np.ndarray, what: str) -> tuple[float, float]:
    low, high = float(array.min()), float(array.max())
    if not math.isfinite(high - low) or max(-low, high) > 1e38:
        raise CapsxError(f"{what} must be finite, but there is a NaN or an infinite value.")
    return low, high


def _own_range(dtype: np.dtype, low: float, high: float) -> PixelRange | None:
    """How an array is read for a model that has no range."""
    if dtype.kind in "bf":
        return UNIT if low >= -_ROUNDING and high <= 1 + _ROUNDING else None
    if low >= 0 and high <= 255:
        return EIGHT_BITS
    return SIXTEEN_BITS if (dtype.kind, dtype.itemsize) == ("u", 2) else None


def read_in_range(images: np.ndarray, pixel_range: PixelRange | None, checked: bool) -> Tensor:
    """Floats in [0, 1]. If `checked`, an image that is on another scale is refused."""
    low, high = _extremes(images, "Images")
    if pixel_range is None:
        raise CapsxError(
            f"Images must be uint8 or floats in [0, 1], got {images.dtype} from {low:.7g} to "
            f"{high:.7g}. Say which values are black and white with pixel_range=LOW..HIGH."
        )
    for image in images if checked else ():
        found = StoredRange(float(image.min()), float(image.max()), None, middle_of(image))
        if fault := misreading(found, pixel_range):
            raise CapsxError(f"An image {fault}. Say which are black and white with pixel_range=.")
    return unit_floats(scaled(images, pixel_range), "Images")


def scaled(stored: np.ndarray, pixel_range: PixelRange) -> Tensor:
    """uint8 as it is, or floats in [0, 1]."""
    if stored.dtype == np.uint8 and pixel_range == EIGHT_BITS:
        return torch.from_numpy(stored)
    low, high = pixel_range
    if stored.dtype.kind in "iu" and pixel_range == EIGHT_BITS:
        return torch.from_numpy(stored.clip(0, min(255, np.iinfo(stored.dtype).max)).astype("u1"))
    if (
        stored.dtype == np.float32
        and pixel_range == UNIT
        and 0 <= stored.min() <= stored.max() <= 1
    ):
        return torch.from_numpy(stored)
    return torch.from_numpy(stored.astype(np.float32)).sub_(low).div_(high - low).clamp_(0, 1)
