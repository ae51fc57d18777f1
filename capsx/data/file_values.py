"""What values a set of image files stores, and the one range that suits them all."""

import functools
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from capsx.core.errors import CapsxError, CapsxWarning
from capsx.data.images import StoredRange, stored_range
from capsx.data.pixel_range import (
    EIGHT_BITS,
    SIXTEEN_BITS,
    UNIT,
    PixelRange,
    StoredValues,
    fitting_range,
)

_Item = TypeVar("_Item")
_GLANCE = 8


def even_sample(items: Sequence[_Item], count: int) -> Sequence[_Item]:
    return items[:: max(1, math.ceil(len(items) / count))]


def are_ordinary(paths: Sequence[str]) -> bool:
    """Whether a few of the files are all of 8 bits, and hold more than zeros and ones."""
    found = _ranges([*even_sample(paths, _GLANCE), *paths[-1:]])
    return all(each.own == EIGHT_BITS for each in found) and any(each.high > 1 for each in found)


def file_values(paths: Sequence[Path] | Sequence[str]) -> StoredValues:
    found = _ranges(paths)
    kinds = {each.own for each in found}
    return StoredValues(
        min((each.low for each in found), default=0),
        max((each.high for each in found), default=0),
        own=next(iter(kinds)) if len(kinds) == 1 else None,
        readable=None not in kinds,
    )


def range_for_files(paths: Sequence[Path]) -> PixelRange | None:
    """None if each file is best read in the range of its own kind."""
    found, values = _ranges(paths), file_values(paths)
    fitting = fitting_range(values.low, values.high)
    deep = [each for each in found if each.own != EIGHT_BITS]
    if any(each.own == EIGHT_BITS and each.high > 1 for each in found):
        _check_beside_eight_bits(deep)
        return None
    if not values.readable:
        return fitting
    if values.own not in (UNIT, EIGHT_BITS, SIXTEEN_BITS):  # each file says, as a DICOM window does
        return None
    return None if fitting == values.own or values.high == 0 else fitting


def _check_beside_eight_bits(deep: Sequence[StoredRange]) -> None:
    """No one range suits both kinds, so each keeps its own if it can."""
    mixed = f"The data set mixes 8-bit images with {len(deep):,} of another depth"
    advice = "Convert them to one depth, or give one range for all with pixel_range=LOW..HIGH."
    if any(each.own is None for each in deep):
        raise CapsxError(f"{mixed}, whose black and white are unknown. {advice}")
    highest = max((each.high for each in deep if each.own == SIXTEEN_BITS), default=0)
    if highest and fitting_range(0, highest) != SIXTEEN_BITS:
        message = f"{mixed}, which reach only {highest:.0f} of 65535 and stay dark. {advice}"
        warnings.warn(message, CapsxWarning, stacklevel=1)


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
    """Each split asks for the files of all. The time and size make an edited file a new one."""
    return stored_range(path)
