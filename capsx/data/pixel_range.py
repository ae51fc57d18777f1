"""Which stored values become black and white."""

import math
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError
from capsx.core.preprocessing import DicomWindow

PixelRange = tuple[float, float]

UNIT = (0, 1)
EIGHT_BITS = (0, 255)
SIXTEEN_BITS = (0, 65535)
PLAIN_RANGES = (UNIT, EIGHT_BITS, SIXTEEN_BITS)
WHITES = (1, 255, 1023, 4095, 16383, 65535)  # of 1, 8, 10, 12, 14 and 16 bits
_NEARLY_BLACK = 1 / 8


@dataclass(frozen=True)
class StoredValues:
    """The lowest and highest value in a data set's files, before they are scaled."""

    low: float
    high: float
    #: Black and white when no range is set. None if there is no such reading, or no single one.
    own: PixelRange | None
    #: False if the files cannot be read without a range, as signed values cannot.
    readable: bool = True
    #: True for 8-bit images of more than zeros and ones. If those are dark, they truly are.
    are_bytes: bool = False
    #: What a training on these files records of their DICOM windows.
    window: DicomWindow | None = None

    def exceed(self, pixel_range: PixelRange | None) -> bool:
        """Whether some are clipped when they are read in this range."""
        used = pixel_range or self.own
        if used is None:
            return False
        black, white = used
        rounding = 1e-5 * (white - black)
        return self.low < black - rounding or self.high > white + rounding

    def misfit(self, pixel_range: PixelRange | None) -> str | None:
        """A clause on what goes wrong when they are read in this range, if anything does."""
        used = pixel_range or self.own
        if used is None:
            return None
        black, white = used
        values = f"its values run from {self.low:.7g} to {self.high:.7g}"
        if self.exceed(used):
            return f"{values}, so those outside {written(used)} are clipped"
        if self.are_bytes and used == EIGHT_BITS:
            return None
        if self.high > self.low and self.high - black < _NEARLY_BLACK * (white - black):
            return f"{values}, so in the range {written(used)} its images are nearly black"
        if 0 < self.high - self.low < _NEARLY_BLACK**2 * (white - black):
            return f"{values}, so in the range {written(used)} its images are nearly blank"
        return None


class Rescalable(Dataset):
    """A data set that can read its stored values again in another range."""

    #: True if the user chose its range, which then holds even against a model's.
    range_is_given = False
    #: True if capsx chose its range from its values, and so chooses again for a part of it.
    range_is_fitted = False

    @cached_property
    def stored_values(self) -> StoredValues:
        raise NotImplementedError

    def fit(self, indices: Sequence[int]) -> tuple[StoredValues, PixelRange | None]:
        """What these images store, and the range that they would get if there were no others."""
        raise NotImplementedError

    def with_pixel_range(self, pixel_range: PixelRange | None) -> Self:
        """A copy that is read in this range, or with None in that of its files' kind."""
        raise NotImplementedError


def as_pixel_range(given: object) -> PixelRange | None:
    """From a pair of numbers or from text such as `0..4095`.

    >>> as_pixel_range("-1000..400")
    (-1000.0, 400.0)
    """
    if given is None:
        return None
    ends = given.split("..") if isinstance(given, str) else given
    try:
        low, high = (float(end) for end in ends)  # type: ignore[attr-defined]
    except (TypeError, ValueError, OverflowError):
        low = high = math.nan
    if not (low < high and math.isfinite(high - low)):
        raise CapsxError(
            "The pixel range must be the value for black and a higher one for white, as in "
            f"pixel_range=0..4095, got {reprlib.repr(given)}."
        )
    return low, high


def as_dicom_window(stored: object) -> DicomWindow | None:
    """From a checkpoint's list."""
    match stored:
        case None:
            return None
        case [black, white, bool(replaces_own)] if ends := as_pixel_range((black, white)):
            return DicomWindow(*ends, replaces_own)
    raise CapsxError(f"Its window cannot be {reprlib.repr(stored)}.")


def written(pixel_range: PixelRange) -> str:
    """As a user writes it."""
    return f"{pixel_range[0]:.7g}..{pixel_range[1]:.7g}"


def fitting_range(low: float, high: float) -> PixelRange:
    """The smallest usual bit depth that holds these values; failing that, just their span.

    >>> fitting_range(3, 4000), fitting_range(-1024, 3071)
    ((0.0, 4095.0), (-1024.0, 3071.0))
    """
    if low < 0:
        return float(low), float(high if high > low else 0)
    white = min((white for white in WHITES if high <= white), default=high)
    return 0.0, float(high if 1 < high < _NEARLY_BLACK * white else white)


def range_note(values: StoredValues, pixel_range: PixelRange) -> str:
    return (
        f"Values run from {values.low:.7g} to {values.high:.7g}, and {written(pixel_range)} is read "
        "as black to white. A model takes its range from the images that it learns from; "
        "pixel_range= says otherwise."
    )
