"""What values a set of image files stores, and the one range that suits them all."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from capsx.core.errors import CapsxError
from capsx.data.images import StoredRange, stored_range
from capsx.data.pixel_range import (
    EIGHT_BITS,
    PLAIN_RANGES,
    SIXTEEN_BITS,
    PixelRange,
    StoredValues,
    fitting_range,
)

_Item = TypeVar("_Item")
_GLANCE = 8
_ADVICE = "Convert them to one depth, or give one range for all with pixel_range=LOW..HIGH."


def even_sample(items: Sequence[_Item], count: int) -> Sequence[_Item]:
    return items[:: max(1, math.ceil(len(items) / count))]


def are_ordinary(paths: Sequence[str]) -> bool:
    """Whether a few of the files are all of 8 bits, and hold more than zeros and ones."""
    found = _ranges([*even_sample(paths, _GLANCE), *paths[-1:]])
    return all(each.own == EIGHT_BITS for each in found) and any(each.high > 1 for each in found)


def file_values(paths: Sequence[Path] | Sequence[str]) -> StoredValues:
    found = _ranges(paths)
    kinds = {each.own for each in found}
    highest = max((each.high for each in found), default=0)
    return StoredValues(
        min((each.low for each in found), default=0),
        highest,
        own=next(iter(kinds)) if len(kinds) == 1 else None,
        readable=None not in kinds,
        are_bytes=kinds == {EIGHT_BITS} and highest > 1,
    )


def range_for_files(paths: Sequence[str]) -> PixelRange | None:
    """None if each file is best read in the range of its own kind."""
    found, values = _ranges(paths), file_values(paths)
    fitting = fitting_range(values.low, values.high)
    has_eight_bits = any(each.own == EIGHT_BITS and each.high > 1 for each in found)
    if has_eight_bits and not values.readable:
        raise CapsxError(
            f"The data set mixes 8-bit images with others whose black and white are unknown. {_ADVICE}"
        )
    if not values.readable:
        return fitting
    if has_eight_bits or values.own is None:  # no one range suits several kinds or windows
        _refuse_dark_sixteen_bits(found)
        return None
    if values.own not in PLAIN_RANGES:  # a DICOM window, or the bits that a file declares
        black, white = values.own
        return fitting if values.high - values.low < (white - black) / 4 else None
    return None if fitting == values.own or values.high == 0 else fitting


def _refuse_dark_sixteen_bits(found: Sequence[StoredRange]) -> None:
    highest = max((each.high for each in found if each.own == SIXTEEN_BITS), default=0)
    if highest and fitting_range(0, highest) != SIXTEEN_BITS:
        raise CapsxError(
            f"The data set mixes depths. Its 16-bit images reach only {highest:.0f} of 65535, and "
            f"would stay dark. {_ADVICE}"
        )


def _ranges(paths: Sequence[Path] | Sequence[str]) -> list[StoredRange]:
    found = []
    for path in paths:
        try:
            status = Path(path).stat()
            found.append(_remembered_range(str(path), status.st_ctime_ns, status.st_size))
        except (CapsxError, OSError):
            continue  # it is reported when its image is asked for
    return found


@functools.lru_cache(maxsize=2**20)
def _remembered_range(path: str, changed: int, size: int) -> StoredRange:
    """Each split asks for the training files. The time and size make an edited file a new one."""
    return stored_range(path)
