"""A grey DICOM image in its modality's units, such as Hounsfield's, with its black and white."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from capsx.data.formats.dicom.tables import first_table
from capsx.data.formats.stored import (
    StoredImage,
    bands,
    fill_in_bands,
    finite_extremes,
    from_channels,
)

_Range = tuple[float, float]


def grey_image(pixels: np.ndarray, scan: Any, frame: int = 0) -> StoredImage:
    units = _units(scan, frame)
    padding = _padding(pixels, scan)
    if padding is not None:  # from here on it widens no range
        pixels[padding] = 0 if padding.all() else pixels.flat[padding.argmin()]
    height, width = pixels.shape
    values = fill_in_bands(height, width, lambda band: units.of(pixels[band]))
    image = from_channels(values) if pixels.dtype.kind == "f" else StoredImage(values, units.range)
    image = replace(image, inverted=scan.PhotometricInterpretation == "MONOCHROME1")
    image = _with_window(image, pixels, units, scan)
    if padding is not None:
        image.values[..., 0][padding] = _darkest(image)
    return image


def functional_group(scan: Any, name: str, frame: int = 0) -> Any:
    """Enhanced DICOM keeps positions, rescaling and windows in functional groups."""
    own, shared = "PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"
    for groups, place in ((own, frame), (shared, 0)):
        if scan.get(groups) and scan.get(groups)[place].get(name):
            return scan.get(groups)[place].get(name)[0]
    return scan


def slope_of(scan: Any, frame: int = 0) -> float:
    tags = functional_group(scan, "PixelValueTransformationSequence", frame)
    return tags.get("RescaleSlope") or 1.0


@dataclass(frozen=True)
class _ModalityUnits:
    #: Takes stored values to these units.
    of: Callable[[np.ndarray], np.ndarray]
    #: What the stored bits can hold, in these units.
    range: _Range
    #: They come from a slope and an intercept, and not from a table.
    are_linear: bool


def _units(scan: Any, frame: int) -> _ModalityUnits:
    from pydicom import Dataset
    from pydicom.pixels import apply_modality_lut

    tags = functional_group(scan, "PixelValueTransformationSequence", frame)
    ends = np.array(_stored_range(scan))
    if table := first_table(tags.get("ModalityLUTSequence"), scan, signed=ends[0] < 0):
        reached = table.look_up(np.arange(table.first, table.last + 1).clip(*ends))
        look_up = table.look_up
        return _ModalityUnits(
            lambda stored: look_up(stored).astype(np.float32), finite_extremes(reached), False
        )
    line = Dataset()  # pydicom ignores a slope with no intercept, and fails on an empty one
    line.RescaleSlope = slope_of(scan, frame)
    line.RescaleIntercept = tags.get("RescaleIntercept") or 0

    def rescale(stored: np.ndarray) -> np.ndarray:
        return apply_modality_lut(stored, line).astype(np.float32)

    return _ModalityUnits(rescale, finite_extremes(rescale(ends)), True)


def _stored_range(scan: Any) -> _Range:
    bits = scan.get("BitsStored") or scan.BitsAllocated  # floats have no BitsStored
    lowest = -(2 ** (bits - 1)) if scan.get("PixelRepresentation", 1) else 0
    return float(lowest), float(lowest + 2**bits - 1)


def _padding(pixels: np.ndarray, scan: Any) -> np.ndarray | None:
    """Which pixels lie outside the scanned field, by the standard's section C.7.5.1.1.2."""
    kind = {"float32": "Float", "float64": "DoubleFloat"}.get(pixels.dtype.name, "")
    value, limit = (scan.get(f"{kind}PixelPadding{end}") for end in ("Value", "RangeLimit"))
    if value is None:
        return None
    # The cast mends a negative number that was written as unsigned, such as 63536 for -2000.
    ends = np.array([value, value if limit is None else limit])
    if pixels.dtype.kind == "i":
        ends = ends.astype(np.int16)
    low, high = ends.min(), ends.max()
    if pixels.min() < low and high < pixels.max():  # real pixels have this value too
        return None
    padding = np.empty(pixels.shape, bool)
    for band in bands(*pixels.shape):
        rows = pixels[band]
        padding[band] = np.isnan(rows) if np.isnan(low) else (low <= rows) & (rows <= high)
    return padding if padding.any() else None


def _darkest(image: StoredImage) -> float:
    """A value that shows as black, and lies no further from the real ones than that needs."""
    low, high = finite_extremes(image.values)
    black, white = image.own or (low, high)
    if not image.windowed:  # the stored bits may hold far more than the image uses
        black, white = 0, white if high > white / 4 else high
    return max(high, white) if image.inverted else min(low, black)


def _with_window(
    image: StoredImage, pixels: np.ndarray, units: _ModalityUnits, scan: Any
) -> StoredImage:
    """With the file's first window, or else its first table, by the standard's section C.11.2."""
    tags = functional_group(scan, "FrameVOILUTSequence")
    offered = zip(_numbers(tags, "WindowCenter"), _numbers(tags, "WindowWidth"), strict=False)
    window = next(((centre, width) for centre, width in offered if width > 0), None)
    if window is None:
        return _with_table(image, tags, scan, signed=units.range[0] < 0)
    centre, width = window
    function = str(tags.get("VOILUTFunction") or "LINEAR").upper()
    black, white = finite_extremes(np.array([centre - width / 2, centre + width / 2]))
    if function == "LINEAR" and width > 1:
        white -= 1
    elif function == "LINEAR" and width == 1 and _are_whole(image.values):  # a threshold
        black, white = math.floor(black), math.floor(black) + 1
    if _is_for_stored_values((black, white), pixels, units, scan):
        black, white = finite_extremes(units.of(np.array([black, white])))
    curve = partial(_sigmoid, black=black, white=white) if function == "SIGMOID" else None
    return replace(image, own=(black, white), windowed=True, curve=curve)


def _with_table(image: StoredImage, tags: Any, scan: Any, signed: bool) -> StoredImage:
    table = first_table(tags.get("VOILUTSequence"), scan, signed)
    if table is None:
        return image
    shades = replace(table, entries=table.entries / table.white)
    return replace(image, own=(table.first, table.last), windowed=True, curve=shades.look_up)


def _numbers(tags: Any, name: str) -> list[float]:
    value = tags.get(name)
    values = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    return [float(each) for each in values if each not in (None, "")]


def _are_whole(values: np.ndarray) -> bool:
    return not any((values[band] % 1).any() for band in bands(*values.shape[:2]))


def _sigmoid(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """pydicom's overflows far below the window, and needs BitsStored, which floats lack."""
    return (1 + np.tanh((2 * values - black - white) / (white - black))) / 2


def _is_for_stored_values(
    window: _Range, pixels: np.ndarray, units: _ModalityUnits, scan: Any
) -> bool:
    """Some scanners, mostly of MR, state the window before the slope, against the standard.

    A slice of air in CT, or a cold one in PET, also misses its window, and is rightly blank.
    """
    modality = scan.get("Modality")
    if not units.are_linear or modality == "PT":  # in PET each slice fills its stored bits
        return False
    if _share(window, units.range) < 0.25 and _share(window, _stored_range(scan)) >= 0.5:
        return True  # no image under this header could fill the window
    if modality != "MR":
        return False
    stored = finite_extremes(pixels)
    rescaled = finite_extremes(units.of(np.array(stored)))
    return _agreement(window, rescaled) < 0.125 and _agreement(window, stored) > 0.5


def _share(part: _Range, other: _Range) -> float:
    """How much of `part` lies in `other`."""
    shared = min(part[1], other[1]) - max(part[0], other[0])
    return shared / (part[1] - part[0]) if shared > 0 else 0


def _agreement(first: _Range, second: _Range) -> float:
    return min(_share(first, second), _share(second, first))
