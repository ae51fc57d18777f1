"""An image's values as its file stores them, and the checks that every format shares."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capsx.core.errors import CapsxError

MAX_PIXELS = 80_000_000
BAND_PIXELS = 2**18  # converted at a time, so that no large image is ever whole in floats


class Refusal(CapsxError):
    """Why a file is not read, as the end of a sentence that names the file."""


@dataclass(frozen=True)
class StoredImage:
    """Upright pixels in the file's own type and units."""

    #: (H, W, 1) or (H, W, 3).
    values: np.ndarray
    #: The values for black and white, or None where the file does not say.
    own: tuple[float, float] | None
    #: (H, W, 1), opaque at `opaque`.
    alpha: np.ndarray | None = None
    opaque: float = 255
    premultiplied: bool = False
    #: Low values are white, as in TIFF's MinIsWhite and DICOM's MONOCHROME1.
    inverted: bool = False
    #: `own` is a window that the file's maker chose, and not merely its bit depth.
    windowed: bool = False
    #: Takes values to [0, 1] where a straight line across `own` does not.
    curve: Callable[[np.ndarray], np.ndarray] | None = None
    #: What the file holds beside this picture, as in "has 3 frames, and only the first is read".
    left_out: str = ""
    #: A grey DICOM image, whose values are in its modality's units.
    is_dicom: bool = False
    #: An EXIF tag has turned or mirrored it, which Pillow by itself does not do.
    is_turned: bool = False


class Header(NamedTuple):
    """What is known of an image before it is decoded."""

    size: tuple[int, int]  #: (height, width), upright
    #: False if it may have colour.
    is_grey: bool
    #: True only if black and white are surely 0 and 255.
    is_eight_bit: bool = False
    #: A DICOM file's slope, if it leads to units that mean the same in every file.
    slope: float | None = None


def check_size(height: int, width: int) -> None:
    """Called with a header's figures, before anything is allocated."""
    if min(height, width) < 1:
        raise Refusal(f"its header states a size of {width} x {height}")
    if height * width > MAX_PIXELS:
        raise too_large()


def too_large() -> Refusal:
    return Refusal(f"it has more than {MAX_PIXELS:,} pixels; scale it down")


def volume(what: str) -> Refusal:
    return Refusal(
        f"it is a volume ({what}), where a 2-D image is needed. Save each slice that you want as "
        "a file of its own. A data set or a model of volumes takes NIfTI and DICOM"
    )


@contextmanager
def naming_faults(name: str, plain_format: str) -> Iterator[None]:
    """Turn whatever goes wrong into an error that names the file, as "the image a.png"."""
    try:
        yield
    except Exception as error:  # decoders raise errors of every type on a damaged file
        if isinstance(error, CapsxError):
            cause = str(error)
        elif isinstance(error, NotImplementedError | ImportError):
            cause = f"capsx cannot decode its kind ({error}). Convert it to {plain_format}"
        elif isinstance(error, MemoryError):
            cause = "there is not enough memory"
        elif isinstance(error, OSError) and error.filename:
            cause = str(error.strerror)
        else:
            cause = f"it is damaged ({str(error)[:200]})"
        raise CapsxError(f"Cannot read {name}: {cause.rstrip('.')}.") from error


def bands(height: int, width: int) -> Iterator[slice]:
    """Runs of rows, from the top, that cover an image."""
    rows = max(1, BAND_PIXELS // width)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def fill_in_bands(height: int, width: int, rows_at: Callable[[slice], np.ndarray]) -> np.ndarray:
    """(H, W, C) from a function that gives some of the rows, whose temporaries so stay small."""
    whole = None
    for band in bands(height, width):
        rows = np.atleast_3d(rows_at(band))
        if whole is None:
            whole = np.empty((height, width, rows.shape[2]), rows.dtype)
        whole[band] = rows
    assert whole is not None
    return whole


def upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    """A view of (H, W, C) pixels that undoes a TIFF or EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels


def upright_size(height: int, width: int, orientation: object) -> tuple[int, int]:
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)


def from_channels(pixels: np.ndarray, bits: int | None = None) -> StoredImage:
    """From (H, W, C) grey or RGB, each perhaps with alpha. `bits` is given where fewer are used."""
    if pixels.dtype.kind not in "biuf":
        raise Refusal(f"it holds {pixels.dtype} values, and capsx reads real numbers")
    if pixels.dtype.kind == "b":
        pixels, bits = pixels.view(np.uint8), 1
    white = 1 if pixels.dtype.kind == "f" else 2 ** min(bits or 8 * pixels.itemsize, 16) - 1
    has_alpha = pixels.shape[2] in (2, 4)
    values, alpha = (pixels[..., :-1], pixels[..., -1:]) if has_alpha else (pixels, None)
    own: tuple[float, float] | None = (0, white)
    if pixels.dtype.kind != "u" or pixels.itemsize > 2:
        low, high = finite_extremes(values)
        if low < -1e-5 or high > white + 1e-5:  # resizing leaves values such as 1.0000001
            own = None
    if alpha is not None and finite_extremes(alpha)[1] > white:
        white = 255 if alpha.max() <= 255 else alpha.max()
    return StoredImage(values, own, alpha, opaque=white)


def finite_extremes(values: np.ndarray) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise Refusal("its values are not all finite. Replace each NaN or infinity with a number")
    return low, high
