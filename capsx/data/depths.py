"""Noticing values that are on another scale than the one in which they would be read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from capsx.core.errors import CapsxError
from capsx.data.formats.stored import StoredImage, finite_extremes
from capsx.data.pixel_range import EIGHT_BITS, UNIT, WHITES, PixelRange, written

#: Four more bits make values 16 times as high. Half of that allows for images that are dim.
_OTHER_DEPTH = 8
_RARE = 0.1
_MIDDLE_SIDE = 64


@dataclass(frozen=True)
class StoredRange:
    """A file's lowest and highest values, and `own`: black and white in a file of its kind.

    `own` is None where the kind does not say, as for floats outside 0 to 1.
    """

    low: float
    high: float
    own: PixelRange | None
    #: The median of its values above zero, which a few bright pixels do not move.
    middle: float = 0
    #: `own` is a window that the file's maker chose.
    windowed: bool = False
    is_dicom: bool = False

    @property
    def are_bytes(self) -> bool:
        """Whether it is of 8 bits, and holds more than zeros and ones."""
        return self.own == EIGHT_BITS and self.high > 1


def range_of(image: StoredImage) -> StoredRange:
    low, high = finite_extremes(image.values)
    middle = middle_of(image.values)
    return StoredRange(low, high, image.own, middle, image.windowed, image.is_dicom)


def middle_of(values: np.ndarray) -> float:
    """The median of the values above zero, on a coarse grid."""
    grid = values[tuple(slice(None, None, 1 + side // _MIDDLE_SIDE) for side in values.shape)]
    lit = grid[grid > 0]
    return float(np.median(lit)) if lit.size else 0


def is_bit_depth(own: PixelRange | None) -> bool:
    """Whether it is the range of unsigned bits, with no slope or intercept."""
    return own is not None and own[0] == 0 and float(np.log2(own[1] + 1)).is_integer()


def misreading(found: StoredRange, pixel_range: PixelRange | None) -> str:
    """Why the image cannot be meant for this range, as the end of a sentence about it; or empty."""
    if pixel_range is None:
        return "" if found.windowed else _faint_in_own_range(found)
    black, white = pixel_range
    # A window is no bit depth, but for the one that 8-bit exports have.
    shows_bytes = found.own and np.allclose(found.own, EIGHT_BITS, atol=1) and found.high <= 255
    own = EIGHT_BITS if shows_bytes else None if found.windowed else found.own
    if own and _is_too_wide(pixel_range, own):
        return (
            f"can hold only {own[0]:g} to {own[1]:g}, so it is not on the scale of the "
            f"training images, whose range is {written(pixel_range)}"
        )
    # Hounsfield's and other units of measure may rightly lie far outside a narrow range.
    is_rescaled = found.is_dicom and not found.windowed and not is_bit_depth(found.own)
    has_units = black != 0 or found.low < 0 or is_rescaled
    if not has_units and found.middle > white and found.high > 3 * white:
        return (
            f"has values up to {found.high:g}, and is mostly white when, as for the training "
            f"images, those outside {written(pixel_range)} are clipped"
        )
    return ""


def _is_too_wide(pixel_range: PixelRange, own: PixelRange) -> bool:
    """Whether a kind of file that holds only `own` cannot have been meant for this range."""
    black, white = pixel_range
    if own in (UNIT, EIGHT_BITS):
        return black < -0.25 * own[1] or white > 1.5 * own[1]
    return is_bit_depth(own) and white - black >= 4 * own[1]


def _faint_in_own_range(found: StoredRange) -> str:
    if found.own is None or (depth := found.own[1] - found.own[0]) < 255:
        return ""
    is_signed = found.own[0] < 0
    used = found.high - (found.low if is_signed else found.own[0])
    if not 0 < used <= (1 if depth == 255 else depth / 4 if depth > 16383 else depth / 16):
        return ""
    return (
        f"is nearly {'flat' if is_signed else 'black'}: its values run from {found.low:g} to "
        f"{found.high:g}, in a file that can hold {found.own[0]:g} to {found.own[1]:g}"
    )


def usual_high(highs: Sequence[float]) -> float:
    """The highest of the images' highest values, but for rare ones that would darken all others."""
    for dim_high, dim_share in _gaps(highs):
        if dim_share >= 1 - _RARE:
            return dim_high
    return max(highs)


def check_one_depth(
    highs: Sequence[float], middle: Callable[[int], float], name: Callable[[int], str]
) -> None:
    """Refuse images of one type whose values fall into two depths, of which one would be lost."""
    for dim_high, dim_share in _gaps(highs):
        is_a_white = any(0.75 * white < dim_high <= white for white in WHITES)
        if dim_share < 0.25 and not is_a_white:
            continue  # a few images are truly dark
        # An image of another depth is brighter throughout, and not merely in a few pixels.
        higher = (index for index, high in enumerate(highs) if high > dim_high)
        bright = next((index for index in higher if middle(index) > dim_high), None)
        if bright is not None:
            raise CapsxError(
                f"The data set mixes depths: {name(bright)} reaches {highs[bright]:.7g}, "
                f"beside which {name(highs.index(dim_high))}, at most {dim_high:.7g}, would be "
                "nearly black. Convert them to one depth, or give one range for all with "
                "pixel_range=LOW..HIGH."
            )


def _gaps(highs: Sequence[float]) -> list[tuple[float, float]]:
    """Each highest value of which the next is a large multiple, with the share of images up to it."""
    lit = np.sort([high for high in highs if high > 0])
    places = np.flatnonzero(lit[1:] >= _OTHER_DEPTH * lit[:-1])
    return [(float(lit[place]), float((place + 1) / len(lit))) for place in places]
