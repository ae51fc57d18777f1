"""Image files as people really have them."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from torch import Tensor

from capsx.core.errors import CapsxError, CapsxWarning
from capsx.core.preprocessing import Preprocessing
from capsx.data.formats import pillow
from capsx.data.formats.floats import faintness, prepared, scaled
from capsx.data.formats.kinds import SUFFIXES as SUFFIXES
from capsx.data.formats.kinds import is_image as is_image
from capsx.data.formats.kinds import reader_for
from capsx.data.formats.stored import MAX_PIXELS as MAX_PIXELS
from capsx.data.formats.stored import StoredImage, finite_extremes

File = str | os.PathLike[str]
_MOST_THREADS = 8
#: Fewer threads decode large images, so that about this many values are in memory at once.
_VALUES_AT_ONCE = 2**26


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name in ("__MACOSX", "__pycache__", "@eaDir")


def natural_order(name: Path | str) -> tuple[list[int | str], str]:
    """A sort key under which frame2 comes before frame10."""
    parts = re.split(r"(\d+)", str(name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


def images_under(folder: Path) -> list[Path]:
    """Every image at any depth, leaving out hidden files and those of other kinds."""
    found = []
    for path in sorted(folder.iterdir(), key=natural_order):
        if is_hidden(path):
            continue
        if path.is_dir():
            if not folder.resolve().is_relative_to(path.resolve()):  # a link back up never ends
                found += images_under(path)
        elif is_image(path):
            found.append(path)
    return found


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
    if warn and pixel_range is None:
        _warn_once([(file, faintness(image, None))])
    return pixels


def read_prepared(file: File, preprocessing: Preprocessing, *, warn: bool = True) -> Tensor:
    """The file as a model's input. A large one is never whole in floats."""
    return read_all_prepared([file], preprocessing, warn=warn)[0]


def read_all_prepared(
    files: Iterable[File | Image.Image], preprocessing: Preprocessing, *, warn: bool = True
) -> list[Tensor]:
    """Each as a model's input, with one warning of a kind for them all."""
    inputs, left_out, faint = [], [], []
    for file in files:
        with _naming(file):
            image = _stored(file)
            inputs.append(prepared(image, preprocessing))
        left_out.append((file, image.left_out))
        if warn:
            faint.append((file, faintness(image, preprocessing.pixel_range)))
        del image  # before the next one is read
    _warn_once(left_out)
    _warn_once(faint)
    return inputs


def read_on_threads(
    files: Sequence[File], preprocessing: Preprocessing, *, warn: bool = True
) -> list[Tensor]:
    """`read_prepared` of each file, with the same warnings and errors in the same order."""

    def decode(file: File) -> tuple[Tensor, list[str], int]:
        with _naming(file):
            image = _stored(file)
            pixels = prepared(image, preprocessing)
        faint = faintness(image, preprocessing.pixel_range) if warn else ""
        return pixels, [image.left_out, faint], image.values.size

    def accept(file: File, pixels: Tensor, remarks: list[str]) -> Tensor:
        for remark in remarks:
            _warn_once([(file, remark)])
        return pixels

    pixels, remarks, size = decode(files[0])
    inputs = [accept(files[0], pixels, remarks)]
    threads = max(1, min(_MOST_THREADS, os.cpu_count() or 1, _VALUES_AT_ONCE // size))
    pool = ThreadPoolExecutor(threads, "capsx-decode")
    try:
        for file, (pixels, remarks, _) in zip(files[1:], pool.map(decode, files[1:]), strict=True):
            inputs.append(accept(file, pixels, remarks))
    finally:
        pool.shutdown(cancel_futures=True)
    return inputs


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
