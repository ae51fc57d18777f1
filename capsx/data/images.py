"""Image files as people really have them."""

import os
import warnings
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from dataclasses import astuple, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from capsx.core.errors import CapsxError, CapsxWarning
from capsx.core.preprocessing import DicomWindow, Preprocessing
from capsx.data import decoded_files
from capsx.data.depths import StoredRange, is_bit_depth, middle_of, misreading, range_of
from capsx.data.folders.tree import list_folder
from capsx.data.formats import dicom, pillow
from capsx.data.formats.floats import prepared, scaled
from capsx.data.formats.kinds import read_header, reader_for
from capsx.data.formats.stored import Header, StoredImage, bands, naming_faults
from capsx.data.pixel_range import EIGHT_BITS

File = str | os.PathLike[str]
#: What can be read as one image. A `StoredImage` is one that is in memory already.
Readable = File | Image.Image | StoredImage
_MOST_THREADS = 8
RANGE_ADVICE = "Give the values for black and white as pixel_range=LOW..HIGH"
#: Fewer threads decode large images, so that about this many values are in memory at once.
_VALUES_AT_ONCE = 2**26


def images_under(folder: Path) -> list[Path]:
    """Every image at any depth, leaving out hidden files and those of other kinds."""
    return list(list_folder(folder).images())


def stored_range(file: Readable) -> StoredRange:
    """The values that the file holds, before they are scaled."""
    with _naming(file):
        found = range_of(_stored(file))
    # A signed or rescaled DICOM file with no window often uses a sliver of its stored bits.
    is_rescaled = found.own is not None and (found.own[0] < 0 or found.own[1] > 65535)
    return replace(found, own=None) if is_rescaled and misreading(found, None) else found


def image_header(file: File) -> Header:
    with _naming(file):
        return read_header(Path(file))


def image_size(file: File) -> tuple[int, int]:
    """(height, width), upright, from the file's header."""
    return image_header(file).size


def has_colour(file: File) -> bool:
    """False for a grey picture that is saved as RGB."""
    with _naming(file):
        image = _stored(file)
    for band in bands(*image.values.shape[:2]):
        rows = image.values[band]
        differs = rows[..., 1:] != rows[..., :1]
        if (differs if image.alpha is None else differs & (image.alpha[band] > 0)).any():
            return True
    return False


def read_image(
    file: File | Image.Image,
    pixel_range: tuple[float, float] | None = None,
    *,
    warn: bool = True,
    window: DicomWindow | None = None,
) -> Tensor:
    """(1 or 3, H, W) floats in [0, 1], upright. `pixel_range` is the stored black and white.

    With no range, an image that comes out nearly black gives a warning, unless `warn` is off.
    `window` is that of a model's preprocessing, and matters only for DICOM.
    """
    with _naming(file):
        image = _in_window(_stored(file), window)
        pixels = scaled(image, pixel_range)
    _warn_once([(file, image.left_out)])
    if warn and pixel_range is None and (faint := misreading(range_of(image), None)):
        _warn_once([(file, f"{faint}. {RANGE_ADVICE}")])
    return pixels


def read_labels(file: File) -> np.ndarray:
    """A mask's stored values, upright: never rescaled, inverted or looked up in a palette.

    They are (H, W), or (H, W, C) for a file of colours. Alpha, if there is any, is the last of
    2 or 4 channels.
    """
    with _naming(file):
        image = reader_for(Path(file)).read(Path(file), as_labels=True)
    _warn_once([(file, image.left_out)])
    if image.alpha is not None:
        return np.dstack([image.values, image.alpha])
    return image.values[..., 0] if image.values.shape[2] == 1 else image.values


def read_unless_dark(file: File | Image.Image, advice: str) -> Tensor:
    """`read_image`, where no range can be given. `advice` says what to do instead."""
    with _naming(file):
        image = _stored(file)
        _refuse_dark(image, None, advice)
        pixels = scaled(image, None)
    _warn_once([(file, image.left_out)])
    return pixels


def read_prepared(file: Readable, preprocessing: Preprocessing, refuse_dark: bool = True) -> Tensor:
    """The file as a model's input. A large one is never whole in floats."""
    return read_all_prepared([file], preprocessing, refuse_dark)[0]


def read_all_prepared(
    files: Sequence[Readable],
    preprocessing: Preprocessing,
    refuse_dark: bool = True,
    *,
    name_each: bool = False,
) -> list[Tensor]:
    """Each as a model's input, with one warning for them all unless `name_each` is on.

    Files are decoded on threads. Warnings and errors still come in the files' order.
    """
    inputs, left_out = [], []
    with closing(_decode_all(files, preprocessing, refuse_dark)) as results:
        for file, decoded in zip(files, results, strict=True):
            inputs.append(decoded.pixels)
            left_out.append((file, decoded.left_out))
            if name_each:
                _warn_once([left_out.pop()])
    _warn_once(left_out)
    return inputs


class _Decoded(NamedTuple):
    pixels: Tensor
    left_out: str
    stored_size: int


def _decode_all(
    files: Sequence[Readable], preprocessing: Preprocessing, refuse_dark: bool
) -> Generator[_Decoded, None, None]:
    def decode(file: Readable) -> _Decoded:
        if type(preprocessing) is not Preprocessing:  # a subclass may do anything
            return prepare(file)
        how = (astuple(preprocessing), refuse_dark)  # its own equality overlooks the window
        kept = decoded_files.made_once(
            decoded_files.inputs, file, how, lambda: prepare(file), lambda made: made.pixels.nbytes
        )
        return kept._replace(pixels=kept.pixels.clone())

    def prepare(file: Readable) -> _Decoded:
        with _naming(file):
            image = _in_window(_stored(file), preprocessing.window)
            if refuse_dark:
                _refuse_dark(image, preprocessing.pixel_range, RANGE_ADVICE)
            pixels = prepared(image, preprocessing)
        return _Decoded(pixels, image.left_out, image.values.size)

    # A Pillow image may be given twice, and two threads must not load it at once.
    if len(files) < 2 or any(isinstance(file, Image.Image) for file in files):
        yield from map(decode, files)
        return
    yield (first := decode(files[0]))
    threads = min(_MOST_THREADS, os.cpu_count() or 1, _VALUES_AT_ONCE // first.stored_size)
    with ThreadPoolExecutor(max(1, threads), "capsx-decode") as pool:
        yield from pool.map(decode, files[1:])


def _refuse_dark(image: StoredImage, pixel_range: tuple[float, float] | None, advice: str) -> None:
    if pixel_range is None and image.own == EIGHT_BITS and image.values.max() > 1:
        return  # by far the commonest case, which needs no closer look
    if fault := misreading(range_of(image), pixel_range):
        raise CapsxError(f"it {fault}. {advice}")


def _in_window(image: StoredImage, window: DicomWindow | None) -> StoredImage:
    """A DICOM image as the training files were read, with a window or without."""
    if window is None or not image.is_dicom:
        return image
    ends = window.black, window.white
    keeps_own = not window.replaces_own if image.windowed else _has_other_depth(image, window)
    return image if keeps_own else replace(image, own=ends, windowed=True, curve=None)


def _has_other_depth(image: StoredImage, window: DicomWindow) -> bool:
    """Whether its values are in no unit, and its bits say more of their scale than this window."""
    if image.own is None or not is_bit_depth(image.own):
        return False
    if image.own == EIGHT_BITS or (window.replaces_own and is_bit_depth(window[:2])):
        return True
    return 2 * image.own[1] < window.white or 0 <= window.black < window.white < middle_of(
        image.values
    )


def _stored(file: Readable) -> StoredImage:
    if isinstance(file, StoredImage):
        return file
    if isinstance(file, Image.Image):
        return pillow.from_image(file)
    return decoded_files.made_once(
        decoded_files.originals, file, "image", lambda: _read(Path(file)), decoded_files.bytes_of
    )


def _read(path: Path) -> StoredImage:
    reader = reader_for(path)
    image = decoded_files.compact(reader.read(path))
    return (
        replace(image, is_dicom=True) if reader is dicom and image.values.shape[2] == 1 else image
    )


def _name(file: Readable) -> str:
    if isinstance(file, StoredImage):
        return "given as an array"
    return "given as a Pillow image" if isinstance(file, Image.Image) else os.fspath(file)


def _warn_once(remarks: list[tuple[Readable, str]]) -> None:
    made = [(file, remark) for file, remark in remarks if remark]
    if made:
        file, remark = made[0]
        others = f" The like holds for {len(made) - 1} more of the images." if made[1:] else ""
        warnings.warn(f"The image {_name(file)} {remark}.{others}", CapsxWarning, stacklevel=3)


def _naming(file: Readable) -> AbstractContextManager[None]:
    return naming_faults(f"the image {_name(file)}", "PNG")
