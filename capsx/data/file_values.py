"""What a set of image files stores, judged from all of them, and the one scale that suits them."""

import dataclasses
import functools
import math
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from capsx.core.errors import CapsxError
from capsx.core.preprocessing import DicomWindow, Preprocessing
from capsx.data.depths import StoredRange, check_one_depth, is_bit_depth, misreading, usual_high
from capsx.data.images import RANGE_ADVICE, Readable, has_colour, image_header, stored_range
from capsx.data.pixel_range import (
    EIGHT_BITS,
    PLAIN_RANGES,
    SIXTEEN_BITS,
    UNIT,
    PixelRange,
    StoredValues,
    fitting_range,
    written,
)
from capsx.runtime.progress import tracked

_Item = TypeVar("_Item")
_Found = dict[str, StoredRange]
_ADVICE = "Convert them to one depth, or give one range for all with pixel_range=LOW..HIGH."
_ANY_BYTES = StoredRange(*EIGHT_BITS, own=EIGHT_BITS)


def even_sample(items: Sequence[_Item], count: int) -> Sequence[_Item]:
    return items[:: max(1, math.ceil(len(items) / count))]


def usual_shape(paths: Sequence[Path]) -> Preprocessing:
    """The commonest size of the images; grey unless one of them has colour."""
    headers = {path: _read_once(image_header, path) for path in tracked(paths, "Opening files")}
    maybe_colour = [path for path, header in headers.items() if not header.is_grey]
    is_colour = any(found for _, found in _of_each(has_colour, maybe_colour))
    size = statistics.mode(header.size for header in headers.values())
    return Preprocessing(3 if is_colour else 1, size)


def file_values(paths: Sequence[str]) -> StoredValues:
    return _values(_ranges(paths))


def fit_files(paths: Sequence[str]) -> tuple[StoredValues, PixelRange | None]:
    """What they store, and their one range. It is None if each is best read as its own kind is."""
    found = _ranges(paths)
    scans = [each for each in found.values() if each.is_dicom]
    windows = [each.own for each in scans if each.windowed and each.own]
    if windows and 2 * len(windows) >= len(scans):
        if len(set(windows)) > 1 and _have_a_slope_each(paths):
            return _fit(_without_windows(found))
        windowed = {path: each for path, each in found.items() if not _needs_window(each)}
        values, pixel_range = _fit(windowed)
        window = DicomWindow(*statistics.median_low(windows), replaces_own=False)
    else:
        values, pixel_range = _fit(_without_windows(found))
        bare = [each.own for each in scans if _needs_window(each) and each.own]
        if not bare:
            return values, pixel_range
        window = DicomWindow(*statistics.mode(bare), replaces_own=True)
    return dataclasses.replace(values, window=None if pixel_range else window), pixel_range


def check_depths(paths: Sequence[str]) -> None:
    """Refuse files whose types do not tell their depths apart, if their values differ in depth."""
    kinds = (None, UNIT, SIXTEEN_BITS)
    found = {
        path: each
        for path, each in _ranges(paths).items()
        if each.own in kinds and not each.windowed and not (each.is_dicom and each.own is None)
    }
    if all(each.own for each in found.values()):  # floats then keep their own range
        found = {path: each for path, each in found.items() if each.own == SIXTEEN_BITS}
    names, ranges = list(found), list(found.values())
    if all(each.low >= 0 for each in ranges):
        highs = [each.high for each in ranges]
        check_one_depth(highs, lambda index: ranges[index].middle, names.__getitem__)


def check_scale(paths: Sequence[str], preprocessing: Preprocessing) -> None:
    """Refuse a set in which a file, or all the files of one kind, are on another scale."""
    pixel_range = preprocessing.pixel_range
    found = dict(_of_each(stored_range, paths)) if pixel_range else _ranges(paths)
    if preprocessing.window:
        found = {path: each for path, each in found.items() if not _needs_window(each)}
    # One dark image says little, so a kind of file is judged by its brightest usual one.
    kinds = defaultdict(list)
    for path, each in found.items():
        kinds[each.own].append(path)
    brightest = {}
    for own, alike in kinds.items():
        highs = [found[path].high for path in alike]
        brightest[own] = alike[highs.index(usual_high(highs))]
    if None in brightest:  # beside floats that pass 1, the others are merely dim
        brightest.pop(UNIT, None)
    for path in brightest.values():
        if found[path].high and (fault := misreading(found[path], pixel_range)):
            raise CapsxError(f"The image {path} {fault}. {RANGE_ADVICE}.")
    for path, each in found.items() if pixel_range else ():
        if each.own != UNIT and each.high and (fault := misreading(each, pixel_range)):
            raise CapsxError(f"The image {path} {fault}. {RANGE_ADVICE}.")


def check_not_all_dark(images: Iterable[Readable], pixel_range: PixelRange) -> None:
    """Refuse images that are all four bits short of a range. It stops at one that is not."""
    black, white = pixel_range
    highest = 0.0
    for each in map(stored_range, images):
        kind_settles_it = each.own == EIGHT_BITS or (each.is_dicom and not is_bit_depth(each.own))
        if (
            kind_settles_it
            or each.windowed
            or each.low < 0
            or each.high - black > (white - black) / 15
        ):
            return
        highest = max(highest, each.high)
    if highest:
        raise CapsxError(
            f"The images reach only {highest:.7g}, so they are nearly black in the range of the "
            f"training images, {written(pixel_range)}. {RANGE_ADVICE}."
        )


def are_readable(paths: Sequence[str], window: DicomWindow | None) -> bool:
    """Whether each has a black and a white without a pixel range."""
    return all(each.own or (window and each.is_dicom) for each in _ranges(paths).values())


def need_one_scale(paths: Sequence[str]) -> bool:
    """Whether they are DICOM slices whose slopes would cancel out if each were read by itself."""
    first = next(_of_each(image_header, paths), None)
    if first is None or first[1].slope is None or not _have_a_slope_each(paths):
        return False
    return fit_files(paths)[1] is not None


def _fit(found: _Found) -> tuple[StoredValues, PixelRange | None]:
    values, ranges = _values(found), list(found.values())
    has_eight_bits = any(each.are_bytes for each in ranges)
    if has_eight_bits and not values.readable:
        raise CapsxError(
            f"The data set mixes 8-bit images with others whose black and white are unknown. {_ADVICE}"
        )
    if values.readable and (has_eight_bits or values.own is None):  # several kinds or windows
        _refuse_dark_sixteen_bits(found)
        return values, None
    has_units = values.low < 0 or any(each.is_dicom for each in ranges)
    high = values.high if has_units else usual_high([each.high for each in ranges])
    fitting = fitting_range(values.low, high)
    if values.own is None:
        return values, fitting
    if values.own not in PLAIN_RANGES:  # a DICOM window, or the bits that a file declares
        black, white = values.own
        return values, fitting if values.high - values.low < (white - black) / 4 else None
    return values, None if fitting == values.own or values.high == 0 else fitting


def _values(found: _Found) -> StoredValues:
    ranges = found.values()
    kinds = {each.own for each in ranges}
    bare = {each.own for each in ranges if _needs_window(each)}
    # Each slice's own range would undo its slope.
    differ_in_units = len(bare) > 1 and not all(map(is_bit_depth, bare))
    highest = max((each.high for each in ranges), default=0)
    return StoredValues(
        min((each.low for each in ranges), default=0),
        highest,
        own=next(iter(kinds)) if len(kinds) == 1 else None,
        readable=None not in kinds and not differ_in_units,
        are_bytes=kinds == {EIGHT_BITS} and highest > 1,
    )


def _needs_window(found: StoredRange) -> bool:
    return found.is_dicom and not found.windowed and found.own != EIGHT_BITS


def _without_windows(found: _Found) -> _Found:
    """With each windowed DICOM file as the commonest kind of the others, if there are any."""
    bare = [each.own for each in found.values() if each.is_dicom and not each.windowed]
    own = statistics.mode(bare) if bare else None
    return {
        path: dataclasses.replace(each, own=own, windowed=False)
        if each.is_dicom and each.windowed and own != EIGHT_BITS
        else each
        for path, each in found.items()
    }


def _have_a_slope_each(paths: Sequence[str]) -> bool:
    slopes = {header.slope for _, header in _of_each(image_header, paths)}
    return len(slopes) > 1 and None not in slopes


def _refuse_dark_sixteen_bits(found: _Found) -> None:
    deep = {path: each.high for path, each in found.items() if each.own == SIXTEEN_BITS}
    highest = max(deep.values(), default=0)
    if highest and fitting_range(0, highest) != SIXTEEN_BITS:
        raise CapsxError(
            f"The data set mixes depths. Its 16-bit images, such as {next(iter(deep))}, are nearly "
            f"black: they reach only {highest:.0f} of 65535, and would stay dark. {_ADVICE}"
        )


def _ranges(paths: Sequence[str]) -> _Found:
    """Once an 8-bit file holds more than zeros and ones, the header is enough for the others."""
    found: _Found = {}
    has_bytes = False
    for path, header in _of_each(image_header, paths):
        if header.is_eight_bit and has_bytes:
            found[path] = _ANY_BYTES
        else:
            found.update(_of_each(stored_range, [path]))
            has_bytes = has_bytes or (path in found and found[path].are_bytes)
    return found


def _of_each(
    read: Callable[[str], _Item], paths: Sequence[Path | str]
) -> Iterator[tuple[str, _Item]]:
    """A file that cannot be read is left out. It is reported when its image is asked for."""
    for path in tracked(paths, "Opening files"):
        try:
            found = _read_once(read, path)
        except CapsxError:
            continue
        yield str(path), found


def _read_once(read: Callable[[str], _Item], path: Path | str) -> _Item:
    try:
        status = os.stat(path)
    except OSError:
        return read(str(path))  # which says what is wrong
    return _remembered(read, os.path.abspath(path), status.st_ctime_ns, status.st_size)


@functools.lru_cache(maxsize=2**20)
def _remembered(read: Callable[[str], Any], path: str, changed: int, size: int) -> Any:
    """Each split asks for the training files. The time and size make an edited file a new one."""
    return read(path)
