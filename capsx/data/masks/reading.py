"""Reading the files that mark where the evidence is."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional

from capsx.core.errors import CapsxError
from capsx.core.preprocessing import have_same_proportions
from capsx.data.decoded_files import made_once, originals
from capsx.data.formats import pillow
from capsx.data.formats.stored import MAX_PIXELS
from capsx.data.images import image_size, read_labels
from capsx.data.masks.labels import has_ringing, marked_pixels, without_ringing
from capsx.data.volumes.masks import read_volume_mask
from capsx.data.volumes.scans import is_volume, stored_volume

_MOST_MASK_LEVELS = 8
_LOSSY = ("JPEG", "MPO", "AVIF")


def read_mask(files: Sequence[Path], image: Path, stretch: bool = False) -> Tensor | None:
    """The union of an image's masks, as bool at the image's size; None if it has none.

    With `stretch`, a square mask is taken to show the whole of an oblong image.
    """
    if not files:
        return None
    if is_volume(image):
        return read_volume_mask(files, image)
    size = image_size(image)
    union = torch.zeros(size, dtype=torch.bool, device="cpu")
    for file in files:
        union |= fitted(read_marked(file), size, mask_name(file), image.name, stretch)
    return union


def read_marked(file: Path | Image.Image) -> Tensor:
    """(H, W) bool, upright and at the mask's own size."""

    def read() -> tuple[np.ndarray, int]:
        marked = marked_pixels(_levels(file), mask_name(file))
        return np.packbits(marked, axis=1), marked.shape[1]

    bits, width = made_once(originals, file, "mask", read, lambda made: made[0].nbytes)
    return torch.from_numpy(np.ascontiguousarray(np.unpackbits(bits, axis=1, count=width), bool))


def mask_name(file: Path | Image.Image) -> str:
    return f"The mask {_place(file)}"


def _place(file: Path | Image.Image) -> str:
    return "given as a Pillow image" if isinstance(file, Image.Image) else os.fspath(file)


def looks_like_mask(file: Path) -> bool:
    """Whether nearly all of its pixels have one of a few levels, unlike a photograph's."""
    try:
        levels = stored_volume(file) if is_volume(file) else _levels(file)
    except CapsxError:
        return False
    _, counts = np.unique(levels, return_counts=True)
    return bool(np.sort(counts)[-_MOST_MASK_LEVELS:].sum() >= 0.98 * levels.size)


def _levels(file: Path | Image.Image) -> np.ndarray:
    """(H, W) stored values, upright, with zero for the background."""
    try:
        if isinstance(file, Image.Image):
            stored = pillow.from_image(file, as_labels=True)
            channels = [stored.values] if stored.alpha is None else [stored.values, stored.alpha]
            return _picture_levels(np.dstack(channels), file)
        if file.suffix.lower() == ".npy":
            return _array_levels(file)
        values = np.atleast_3d(read_labels(file))
        # Pillow does not know DICOM, nor every kind of TIFF.
        with suppress(Image.UnidentifiedImageError), file.open("rb") as stream:
            return _picture_levels(values, Image.open(stream))
        return _picture_levels(values, None)
    except (OSError, ValueError, EOFError, SyntaxError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise CapsxError(f"Cannot read the mask {_place(file)}: {cause}.") from error


def _array_levels(file: Path) -> np.ndarray:
    array = np.lib.format.open_memmap(file, mode="r")
    if array.ndim == 3 and min(array.shape[0], array.shape[2]) <= 3:
        array = array.max(axis=2 if array.shape[2] <= 3 else 0)
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not 0 < array.size <= MAX_PIXELS:
        raise ValueError(f"it must be (H, W) numbers, but is {array.shape} of {array.dtype}")
    return np.array(array)


def _picture_levels(values: np.ndarray, picture: Image.Image | None) -> np.ndarray:
    """From (H, W, C) values. `picture` says what they do not: their format and their palette."""
    if picture and picture.format in ("GIF", "PNG", "WEBP") and getattr(picture, "n_frames", 1) > 1:
        raise ValueError("it has several pages, and a mask has one")
    has_alpha = values.shape[2] in (2, 4)
    levels: np.ndarray = (values[..., :-1] if has_alpha else values).max(axis=2)
    if (picture and picture.format in _LOSSY) or has_ringing(levels):
        levels = without_ringing(levels)
    if has_alpha:
        return _painted(levels, values[..., -1] > 0)
    if picture and picture.mode == "P" and picture.has_transparency_data:
        alpha = ImageOps.exif_transpose(picture).convert("RGBA").getchannel("A")
        return _painted(levels, np.array(alpha) > 0)
    return levels


def _painted(levels: np.ndarray, visible: np.ndarray) -> np.ndarray:
    coloured = visible & (levels > 0)
    # Opaque black is paint on a transparent ground, unless it is itself the larger ground.
    black_ground = coloured.any() and (visible & ~coloured).sum() > (~visible).sum()
    return levels * visible if visible.all() or black_ground else visible


def fitted(
    mask: Tensor, size: tuple[int, ...], name: str, image: str, stretch: bool = False
) -> Tensor:
    """The mask at its image's size. `name` and `image` are how an error calls the two."""
    (height, width), (image_height, image_width) = mask.shape, size
    if (height, width) == size:
        return mask
    if not have_same_proportions((height, width), size):
        if have_same_proportions((width, height), size):
            raise CapsxError(
                f"{name} is {height} x {width}, but {image} is {image_height} x "
                f"{image_width} when upright. Turn the mask as the image is turned."
            )
        if height != width:
            raise CapsxError(
                f"{name} is {height} x {width}, and {image} is {image_height} x "
                f"{image_width}, so one of them may be cropped. Save the mask at its image's size."
            )
        if not stretch:
            raise CapsxError(
                f"{name} is {height} x {width}, and {image} is {image_height} x "
                f"{image_width}, so it was cropped, padded or stretched. If it was stretched, open "
                "the data set with stretch_masks=true. If not, save it at its image's size."
            )
    coverage = functional.interpolate(mask[None, None].float(), size, mode="area")[0, 0]
    # Relative to the peak, so that a small mask survives shrinking.
    return (coverage >= coverage.max() / 2) & (coverage > 0)
