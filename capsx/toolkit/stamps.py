"""Small images with transparency, and the sizes of the originals on which they are put."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from einops import rearrange
from PIL import Image
from torch import Tensor

from capsx.core import CapsxError, Dataset
from capsx.core.dataset import redefines
from capsx.core.preprocessing import unit_floats
from capsx.data.formats import pillow
from capsx.data.formats.floats import scaled
from capsx.data.formats.kinds import reader_for
from capsx.data.formats.stored import StoredImage
from capsx.data.image_dataset import ImageFiles
from capsx.data.images import image_size, read_image
from capsx.data.tensors import as_tensor
from capsx.data.views import underlying

_MOST_CHANNELS = 4


@dataclass(frozen=True)
class Stamp:
    """A small image with its transparency."""

    colour: Tensor  #: (1 or 3, H, W) in [0, 1]
    opacity: Tensor  #: (1, H, W) in [0, 1]

    @property
    def size(self) -> tuple[int, int]:
        return self.opacity.shape[1], self.opacity.shape[2]

    @property
    def visible_size(self) -> tuple[int, int]:
        """The height and width without any transparent margin."""
        places = self.opacity[0].nonzero()
        height, width = (places.amax(dim=0) - places.amin(dim=0) + 1).tolist()
        return height, width


def read_stamp(given: Any, pixel_range: tuple[float, float] | None = None) -> Stamp:
    """From a file, a Pillow image, or a tensor or array whose second or fourth channel is alpha.

    `pixel_range` is the data's. It applies to a file of more than 8 bits, as one cut from a scan.
    """
    if isinstance(given, str | os.PathLike):
        stamp = _from_image(Path(given).expanduser(), pixel_range)
    elif isinstance(given, Image.Image):
        stamp = _from_image(given, pixel_range)
    elif isinstance(given, Tensor | np.ndarray):
        stamp = _from_values(given)
    else:
        raise CapsxError(
            "shortcut= must be a file, a Pillow image, a tensor or an array, but got a "
            f"{type(given).__name__}. Give a region as shortcut_region=."
        )
    if not stamp.opacity.any():
        raise CapsxError(
            "The stamp given as shortcut= is wholly transparent, so it would change no image."
        )
    return stamp


def _from_image(source: Path | Image.Image, pixel_range: tuple[float, float] | None) -> Stamp:
    read_image(source, pixel_range, warn=False)  # for its errors, which name the file
    stored = _stored(source)
    is_deep = stored.values.itemsize > 1
    colour = scaled(replace(stored, alpha=None), pixel_range if is_deep else None)
    if stored.alpha is None:
        return Stamp(colour, torch.ones_like(colour[:1]))
    alpha = torch.from_numpy(stored.alpha[..., 0].astype(np.float32))
    opacity = (alpha[None] / float(stored.opaque)).clamp(0, 1)
    if stored.premultiplied:
        colour = (colour / opacity.clamp(min=1e-6)).clamp(0, 1)
    return Stamp(colour, opacity)


def _stored(source: Path | Image.Image) -> StoredImage:
    if isinstance(source, Path):
        return reader_for(source).read(source)
    return pillow.from_image(source)


def _from_values(given: Tensor | np.ndarray) -> Stamp:
    values = as_tensor(given, "shortcut=").cpu()
    shape = tuple(values.shape)
    if values.ndim not in (2, 3) or not values.numel():
        raise CapsxError(f"shortcut= must be (H, W) or (C, H, W), but got {shape}.")
    if values.ndim == 2:
        values = values[None]
    elif shape[0] > _MOST_CHANNELS:
        values = rearrange(values, "h w c -> c h w")
    elif shape[2] <= _MOST_CHANNELS and isinstance(given, np.ndarray):
        raise CapsxError(
            f"shortcut= is an array of shape {shape}, whose channels could be first or last. Give "
            "a (C, H, W) tensor or a Pillow image."
        )
    if len(values) > _MOST_CHANNELS:
        raise CapsxError(
            f"shortcut= must have 1 or 3 channels, and perhaps alpha, but its shape is {shape}."
        )
    values = unit_floats(values, "The values of shortcut=")
    if len(values) in (2, 4):
        return Stamp(values[:-1], values[-1:])
    return Stamp(values, torch.ones_like(values[:1]))


def original_size(data: Dataset, index: int) -> Sequence[int]:
    """An original's height and width: from its file's header, where that is sure to tell."""
    source, path = underlying(data), data.path(index)
    if path and isinstance(source, ImageFiles) and not redefines(source, ImageFiles, "original"):
        return image_size(path)
    return data.original(index).shape[1:]
