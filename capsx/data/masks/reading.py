"""Reading the files that mark where the evidence is."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor
from torch.nn import functional

from capsx.core.errors import CapsxError
from capsx.data.formats.stored import MAX_PIXELS
from capsx.data.images import image_size, read_image

_MOST_MASK_LEVELS = 8


def read_mask(files: Sequence[Path], image: Path, stretch: bool = False) -> Tensor | None:
    """The union of an image's masks, as (H, W) bool at the image's size; None if it has none.

    With `stretch`, a square mask is taken to show the whole of an oblong image.
    """
    if not files:
        return None
    size = image_size(image)
    masks = [_fitted(_marked_pixels(file), size, file, image, stretch) for file in files]
    return torch.stack(masks).any(dim=0)


def looks_like_mask(file: Path) -> bool:
    """Whether nearly all of its pixels have one of a few levels, unlike a photograph's."""
    try:
        levels = _levels(file)
    except CapsxError:
        return False
    _, counts = np.unique(levels, return_counts=True)
    return bool(np.sort(counts)[-_MOST_MASK_LEVELS:].sum() >= 0.98 * levels.size)


def _marked_pixels(file: Path) -> Tensor:
    levels = _levels(file)
    if levels.min() > 0 and levels.min() != levels.max():
        raise CapsxError(
            f"The mask {file} has no zero for the background, so it would mark every pixel. Save "
            "the background as 0, or use no masks with masks=false or mask_column=false."
        )
    return torch.from_numpy(levels > 0)


def _levels(file: Path) -> np.ndarray:
    """(H, W) stored values, upright, with zero for the background."""
    try:
        if file.suffix.lower() == ".npy":
            return _array_levels(file)
        # Given a path, Pillow maps a turned TIFF into memory with its sides exchanged.
        with file.open("rb") as stream, Image.open(stream) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            if getattr(picture, "n_frames", 1) > 1:
                raise ValueError("it has several pages, and a mask has one")
            return _picture_levels(picture)
    except Image.UnidentifiedImageError:  # DICOM, and the kinds of TIFF that Pillow lacks
        return read_image(file, (0, 1)).amax(dim=0).numpy()
    except (OSError, ValueError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise CapsxError(f"Cannot read the mask {file}: {cause}.") from error


def _array_levels(file: Path) -> np.ndarray:
    array = np.lib.format.open_memmap(file, mode="r")
    if array.ndim == 3 and min(array.shape[0], array.shape[2]) <= 3:
        array = array.max(axis=2 if array.shape[2] <= 3 else 0)
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not 0 < array.size <= MAX_PIXELS:
        raise ValueError(f"it must be (H, W) numbers, but is {array.shape} of {array.dtype}")
    return np.array(array)


def _picture_levels(picture: Image.Image) -> np.ndarray:
    lossy = picture.format == "JPEG"
    zero_is_white = picture.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0
    picture = ImageOps.exif_transpose(picture)
    if lossy:  # compression leaves faint specks around the object
        grey = np.array(picture.convert("L"))
        return np.where(grey > grey.max() / 2, grey, 0)
    if zero_is_white and picture.mode in ("1", "L"):  # undo Pillow's inversion for display
        return 255 - np.array(picture.convert("L"))
    is_colour = picture.mode != "P" and len(picture.getbands()) > 1
    levels = np.array(picture.convert("RGB")).max(axis=2) if is_colour else np.array(picture)
    if not picture.has_transparency_data:
        return levels
    visible = np.array(picture.convert("RGBA").getchannel("A")) > 0
    coloured = visible & (levels > 0)
    # Opaque black is paint on a transparent ground, unless it is itself the larger ground.
    black_ground = coloured.any() and (visible & ~coloured).sum() > (~visible).sum()
    return levels * visible if visible.all() or black_ground else visible


def _fitted(mask: Tensor, size: tuple[int, int], file: Path, image: Path, stretch: bool) -> Tensor:
    """The mask at its image's size."""
    (height, width), (image_height, image_width) = mask.shape, size
    if (height, width) == size:
        return mask
    if not math.isclose(height / width, image_height / image_width, rel_tol=0.03):
        if math.isclose(width / height, image_height / image_width, rel_tol=0.03):
            raise CapsxError(
                f"The mask {file} is {height} x {width}, but {image.name} is {image_height} x "
                f"{image_width} when upright. Turn the mask as the image is turned."
            )
        if height != width:
            raise CapsxError(
                f"The mask {file} is {height} x {width}, and {image.name} is {image_height} x "
                f"{image_width}, so one of them may be cropped. Save the mask at its image's size."
            )
        if not stretch:
            raise CapsxError(
                f"The mask {file} is {height} x {width}, and {image.name} is {image_height} x "
                f"{image_width}, so it was cropped, padded or stretched. If it was stretched, open "
                "the data set with stretch_masks=true. If not, save it at its image's size."
            )
    coverage = functional.interpolate(mask[None, None].float(), size, mode="area")[0, 0]
    # Relative to the peak, so that a small mask survives shrinking.
    return (coverage >= coverage.max() / 2) & (coverage > 0)
