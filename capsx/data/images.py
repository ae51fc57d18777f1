"""Image files as people really have them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from PIL import Image, ImageOps
from torch import Tensor

from capsx.core.errors import CapsxError
from capsx.core.preprocessing import Preprocessing
from capsx.data.phoenix import is_phoenix, read_phoenix

SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp"}
SUFFIXES |= {".pgm", ".ppm", ".pbm"}
MAX_PIXELS = 80_000_000


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name in ("__MACOSX", "__pycache__", "@eaDir")


def natural_order(name: Path | str) -> tuple[list[int | str], str]:
    """A sort key under which frame2 comes before frame10."""
    parts = re.split(r"(\d+)", str(name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


def is_image(path: Path) -> bool:
    """By suffix, so that a corrupt image is reported. A radar chip's suffix is a serial number."""
    return path.suffix.lower() in SUFFIXES or (path.is_file() and is_phoenix(path))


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


def stored_range(file: str | os.PathLike[str]) -> StoredRange:
    """The values that the file holds, before they are scaled."""
    pixels = _read(Path(file))
    white = 1
    if not is_phoenix(Path(file)):
        with Image.open(file) as image:
            white = 1 if image.mode == "F" else 65535 if image.mode.startswith("I") else 255
    stored = pixels if white == 1 else (pixels * white).round()
    return StoredRange(float(stored.min()), float(stored.max()), (0, white))


def image_size(file: str | os.PathLike[str]) -> tuple[int, int]:
    """(height, width), upright."""
    _, height, width = _read(Path(file)).shape
    return height, width


def read_prepared(file: str | os.PathLike[str], preprocessing: Preprocessing) -> Tensor:
    """The file as a model's input."""
    return preprocessing(read_image(file, getattr(preprocessing, "pixel_range", None)))


def read_image(
    file: str | os.PathLike[str], pixel_range: tuple[float, float] | None = None
) -> Tensor:
    """(1 or 3, H, W) floats in [0, 1], upright. `pixel_range` is the stored black and white."""
    pixels = _read(Path(file))
    own = stored_range(file).own if pixel_range else None
    if pixel_range is None or own is None:
        return pixels
    low, high = pixel_range
    return ((pixels * own[1] - low) / (high - low)).clamp(0, 1)


def _read(path: Path) -> Tensor:
    try:
        if path.suffix.lower() not in SUFFIXES and is_phoenix(path):
            return read_phoenix(path)
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels; scale it down")
            return from_pillow(image)
    except Image.UnidentifiedImageError as error:
        cause = "it is damaged, or not a PNG, JPEG, TIFF, BMP or the like"
        raise CapsxError(f"Cannot read the image {path}: {cause}.") from error
    except (OSError, ValueError, SyntaxError, CapsxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise CapsxError(f"Cannot read the image {path}: {cause}.") from error


def from_pillow(image: Image.Image) -> Tensor:
    image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        return _deep_grey(image)
    grey = image.mode in ("1", "L", "LA", "La")
    if not image.has_transparency_data:
        return _channels_first(image.convert("L" if grey else "RGB"))
    pixels = _channels_first(image.convert("LA" if grey else "RGBA"))
    colour, alpha = pixels[:-1], pixels[-1:]
    # Transparent is black, unless all that shows is dark ink, which black would swallow.
    dark_ink = (colour * (alpha > 0)).max() < 0.5
    return (colour * alpha + (1 - alpha) * dark_ink).clamp(0, 1)


def _channels_first(image: Image.Image) -> Tensor:
    pixels = torch.from_numpy(np.atleast_3d(np.array(image)))
    return rearrange(pixels, "h w c -> c h w").contiguous() / 255


def _deep_grey(image: Image.Image) -> Tensor:
    """Pillow's own conversion would clip these to 255."""
    values = torch.from_numpy(np.array(image).astype(np.float32))[None]
    white = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise CapsxError(
            f"Its values run from {values.min():.4g} to {values.max():.4g}, and must be from 0 to "
            f"{white} in an image of this kind. Rescale it."
        )
    return values / white
