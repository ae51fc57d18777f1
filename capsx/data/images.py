"""Image files as people really have them."""

import os
import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from capsx.core.errors import CapsxError, CapsxWarning
from capsx.core.preprocessing import Preprocessing
from capsx.data.folders.tree import list_folder
from capsx.data.formats import pillow
from capsx.data.formats.floats import faintness, prepared, scaled
from capsx.data.formats.kinds import reader_for
from capsx.data.formats.stored import StoredImage, finite_extremes

File = str | os.PathLike[str]
_MOST_THREADS = 8
_RANGE_ADVICE = "Give the values for black and white as pixel_range=LOW..HIGH"
#: Fewer threads decode large images, so that about this many values are in memory at once.
_VALUES_AT_ONCE = 2**26


def images_under(folder: Path) -> list[Path]:
    """Every image at any depth, leaving out hidden files and those of other kinds."""
    return list(list_folder(folder).images())


@dataclass(frozen=True)
class StoredRange:
    """A file's lowest and highest values, and `own`: black and white in a file of its kind.

    `own` is None where the kind does not say, as for floats outside 0 to 1.
    """

    low: float
    high: float
    own: tuple[float, float] | None


def stored_range(file: File) -> StoredRange:
    """The values that the file holds, before they are scaled."""
    with _naming(file):
        image = _stored(file)
        # A signed or rescaled DICOM file with no window often uses a sliver of its stored bits.
        is_rescaled = image.own is not None and (image.own[0] < 0 or image.own[1] > 65535)
        own = None if is_rescaled and faintness(image, None) else image.own
        return StoredRange(*finite_extremes(image.values), own)


def image_size(file: File) -> tuple[int, int]:
    """(height, width), upright, from the file's header."""
    with _naming(file):
        return reader_for(Path(file)).size(Path(file))


def read_image(
    file: File | Image.Image, pixel_range: tuple[float, float] | None = None, *, warn: bool = True
) -> Tensor:
    """(1 or 3, H, W) floats in [0, 1], upright. `pixel_range` is the stored black and white.

    With no range, an image that comes out nearly black gives a warning, unless `warn` is off.
    """
    with _naming(file):
        image = _stored(file)
        pixels = scaled(image, pixel_range)
    _warn_once([(file, image.left_out)])
    if warn and pixel_range is None and (faint := faintness(image, None)):
        _warn_once([(file, f"{faint}. {_RANGE_ADVICE}")])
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


def read_prepared(file: File, preprocessing: Preprocessing, refuse_dark: bool = True) -> Tensor:
    """The file as a model's input. A large one is never whole in floats."""
    return read_all_prepared([file], preprocessing, refuse_dark)[0]


def read_all_prepared(
    files: Sequence[File | Image.Image],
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
    files: Sequence[File | Image.Image], preprocessing: Preprocessing, refuse_dark: bool
) -> Generator[_Decoded, None, None]:
    def decode(file: File | Image.Image) -> _Decoded:
        with _naming(file):
            image = _stored(file)
            if refuse_dark:
                _refuse_dark(image, preprocessing.pixel_range, _RANGE_ADVICE)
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
    if faint := faintness(image, pixel_range):
        raise CapsxError(f"it {faint}. {advice}")


def _stored(file: File | Image.Image) -> StoredImage:
    if isinstance(file, Image.Image):
        return pillow.from_image(file)
    return reader_for(Path(file)).read(Path(file))


def _name(file: File | Image.Image) -> str:
    return "given as a Pillow image" if isinstance(file, Image.Image) else os.fspath(file)


def _warn_once(remarks: list[tuple[File | Image.Image, str]]) -> None:
    made = [(file, remark) for file, remark in remarks if remark]
    if made:
        file, remark = made[0]
        others = f" The like holds for {len(made) - 1} more of the images." if made[1:] else ""
        warnings.warn(f"The image {_name(file)} {remark}.{others}", CapsxWarning, stacklevel=3)


@contextmanager
def _naming(file: File | Image.Image) -> Iterator[None]:
    """Turn whatever goes wrong into an error that names the file."""
    try:
        yield
    except Exception as error:  # decoders raise errors of every type on a damaged file
        if isinstance(error, CapsxError):
            cause = str(error)
        elif isinstance(error, NotImplementedError | ImportError):
            cause = f"capsx cannot decode its kind ({error}). Convert it to PNG"
        elif isinstance(error, MemoryError):
            cause = "there is not enough memory"
        elif isinstance(error, OSError) and error.filename:
            cause = str(error.strerror)
        else:
            cause = f"it is damaged ({str(error)[:200]})"
        raise CapsxError(f"Cannot read the image {_name(file)}: {cause.rstrip('.')}.") from error
