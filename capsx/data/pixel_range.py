"""Which stored values become black and white."""

import math
import reprlib

from capsx.core.errors import CapsxError

PixelRange = tuple[float, float]

EIGHT_BITS = (0, 255)
SIXTEEN_BITS = (0, 65535)
_WHITES = (1, 255, 1023, 4095, 16383, 65535)  # of 1, 8, 10, 12, 14 and 16 bits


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


def written(pixel_range: PixelRange) -> str:
    """As a user writes it."""
    return f"{pixel_range[0]:.7g}..{pixel_range[1]:.7g}"


def bit_depth_range(low: float, high: float) -> PixelRange | None:
    """The range of the smallest usual bit depth that holds these values, if any does."""
    if low < 0 or high > _WHITES[-1]:
        return None
    return 0.0, float(min(white for white in _WHITES if high <= white))
