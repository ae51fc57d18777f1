"""PNG, JPEG and the other formats that Pillow decodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from capsx.data.formats.stored import (
    Header,
    Refusal,
    StoredImage,
    check_size,
    fill_in_bands,
    from_channels,
    too_large,
    upright,
    upright_size,
)

_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # a JPEG's further frames are previews or depth maps


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    # Given a path, Pillow maps a TIFF into memory, and then scrambles one that is turned.
    with path.open("rb") as stream:
        try:
            image = Image.open(stream)
        except Image.DecompressionBombError as error:
            raise too_large() from error
        except Image.UnidentifiedImageError as error:
            raise Refusal(_why_unknown(path)) from error
        check_size(image.height, image.width)
        yield image


def _why_unknown(path: Path) -> str:
    with path.open("rb") as stream:
        start = stream.read(65536)
    if not start:
        return "it is empty"
    if start[4:11] == b"ftypavi" and ".avif" not in Image.registered_extensions():
        return "it is an AVIF image, which needs a newer Pillow: pip install --upgrade pillow"
    if start.startswith(b"\xff\xd8") and b"\xff\xda" in start:
        return "it is a kind of JPEG that capsx cannot decode, such as 12-bit. Convert it to PNG"
    if start.startswith(b"8BPS"):
        return "it is a kind of Photoshop (PSD) file that capsx cannot decode. Convert it to PNG"
    return "it is damaged, or not a PNG, JPEG, TIFF, BMP or the like"


def _orientation(image: Image.Image) -> object:
    # The base class's method reads what is at hand, where a PNG's own would decode the pixels.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation)


def header(path: Path) -> Header:
    with _opened(path) as image:
        size = upright_size(image.height, image.width, _orientation(image))
        is_grey = _is_deep(image) or image.mode in ("1", "L", "LA")
        is_deep = _is_deep(image) or _is_deep_colour_png(image, path)
        return Header(size, is_grey, is_eight_bit=not is_deep)


def read(path: Path, as_labels: bool = False) -> StoredImage:
    with _opened(path) as image:
        frames = getattr(image, "n_frames", 1) if image.format in _ANIMATED else 1
        if _is_deep_colour_png(image, path):
            import imagecodecs  # large, and few files need it

            pixels = imagecodecs.png_decode(path.read_bytes())  # Pillow keeps 8 of the 16 bits
            stored = from_channels(upright(pixels, _orientation(image)))
        else:
            stored = from_image(image, as_labels)
    if frames > 1:
        return replace(stored, left_out=f"has {frames} frames, and only the first is read")
    return stored


def _is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def _is_deep_colour_png(image: Image.Image, path: Path) -> bool:
    if image.format != "PNG" or image.mode in ("1", "L", "P"):
        return False
    with path.open("rb") as stream:
        bit_depth, colour_type = stream.read(26)[24:]
    return bit_depth == 16 and colour_type != 0


def from_image(image: Image.Image, as_labels: bool = False) -> StoredImage:
    """From an image that Pillow has opened or made."""
    check_size(image.height, image.width)
    image.load()
    mode = image.mode
    # Converting a deep image would clip it to 255.
    if not _is_deep(image) and not (as_labels and mode in ("1", "P")):
        mode = "L" if mode in ("1", "L", "LA", "La") else "RGB"
        mode += "A" if image.has_transparency_data else ""

    def rows_at(band: slice) -> np.ndarray:
        rows = image.crop((0, band.start, image.width, band.stop))
        pixels = np.asarray(rows if rows.mode == mode else rows.convert(mode))
        return pixels.astype(np.uint8) if mode == "1" else pixels

    pixels, orientation = fill_in_bands(image.height, image.width, rows_at), _orientation(image)
    stored = from_channels(upright(pixels, orientation))
    return replace(stored, is_turned=orientation in range(2, 9))
