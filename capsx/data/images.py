"""Image files as people really have them."""

import os
import re
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from PIL import Image, ImageOps
from torch import Tensor

from capsx.core.errors import CapsxError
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


def read_image(file: str | os.PathLike[str]) -> Tensor:
    """(1 or 3, H, W) floats in [0, 1], upright."""
    path = Path(file)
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
