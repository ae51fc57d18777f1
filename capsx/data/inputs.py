"""Checks that turn what users pass into clean tensors."""

import math
import numbers
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from einops import rearrange
from PIL import Image
from torch import Tensor

from capsx.core.architecture import Architecture
from capsx.core.errors import CapsxError, unknown_name
from capsx.core.preprocessing import unit_floats
from capsx.data.images import read_all_prepared, read_image

_Image = Tensor | np.ndarray | Image.Image | str | os.PathLike[str]
_FILE_OR_PILLOW = (str, os.PathLike, Image.Image)
#: A batch or one image as a tensor or an array; a Pillow image; a path; or a list of those.
Images = _Image | Sequence[_Image]
#: A class's index or name, one for each image, or None for the predicted classes.
Targets = int | str | Tensor | np.ndarray | Sequence[int | str] | None


def as_tensor(value: Any, what: str) -> Tensor:
    """A tensor that is outside any graph and any inference mode."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        value = torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))
    if not isinstance(value, Tensor):
        raise CapsxError(f"{what} must be a tensor or an array, got {type(value).__name__}.")
    with torch.inference_mode(False):
        return value.clone() if value.is_inference() else value.detach()


def one_image(image: Any, what: str) -> Tensor:
    """(C, H, W) floats from a tensor, an array, a Pillow image or a path."""
    if isinstance(image, _FILE_OR_PILLOW):
        return read_image(image)
    pixels = as_tensor(image, what)
    if pixels.ndim not in (2, 3) or pixels.numel() == 0:
        raise CapsxError(f"{what} must be (C, H, W), got {tuple(pixels.shape)}.")
    if pixels.ndim == 3 and pixels.shape[2] in (1, 3) and pixels.shape[0] > 4:
        pixels = rearrange(pixels, "h w c -> c h w")
    return unit_floats(pixels[None] if pixels.ndim == 2 else pixels, what)


def as_images(images: Any, model: Architecture) -> Tensor:
    """(B, C, H, W) floats for this model. Files and Pillow images get its preprocessing."""
    if isinstance(images, _FILE_OR_PILLOW):
        images = [images]
    if isinstance(images, list | tuple):
        if not images:
            raise CapsxError("There are no images: the list is empty.")
        files = [image for image in images if isinstance(image, _FILE_OR_PILLOW)]
        read = iter(read_all_prepared(files, model.preprocessing))
        return torch.cat(
            [
                next(read)[None] if isinstance(image, _FILE_OR_PILLOW) else as_images(image, model)
                for image in images
            ]
        )
    pixels = as_tensor(images, "Images")
    shape = tuple(pixels.shape)
    if shape == model.input_shape or (1, *shape) == model.input_shape:
        pixels = pixels.reshape(1, *model.input_shape)
    if pixels.shape[1:] != model.input_shape:
        channels, height, width = model.input_shape
        raise CapsxError(
            f"The model takes images of shape (B, {channels}, {height}, {width}), as (batch, "
            f"channels, height, width), but got {shape}. Resize or convert them, for example "
            "with model.preprocessing(image)."
        )
    if len(pixels) == 0:
        raise CapsxError("There are no images: the batch is empty.")
    return unit_floats(pixels, "Images")


def class_index(value: Any, classes: Sequence[str]) -> int:
    """A class given by name or by number. Text is a name first, and else a number."""
    if isinstance(value, str):
        if list(classes).count(value) > 1:
            raise CapsxError(f"Several classes are called {value!r}. Give the class's index.")
        if value in classes:
            return list(classes).index(value)
        if not value.removeprefix("-").isdecimal():
            raise unknown_name("class", value, classes)
        value = int(value)
    if isinstance(value, list) and len(value) == 1:  # a row of (B, 1) targets
        value = value[0]
    if isinstance(value, Tensor | np.ndarray) and math.prod(value.shape) == 1:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise CapsxError(f"A target must be a class name or a whole number, got {value!r}.")
    if not 0 <= int(value) < len(classes):
        raise CapsxError(
            f"Target class {value} is out of range: the model has classes 0 to {len(classes) - 1}."
        )
    return int(value)


def as_targets(target: Any, count: int, classes: Sequence[str]) -> Tensor | None:
    """(count,) class indices, from one class for all images or one for each."""
    if target is None:
        return None
    if isinstance(target, Tensor | np.ndarray):
        target = target.tolist()
    if not isinstance(target, list | tuple | range):
        return torch.full((count,), class_index(target, classes))
    if len(target) != count:
        raise CapsxError(f"Got {len(target)} targets for {count} images. Give one, or one each.")
    return torch.tensor([class_index(value, classes) for value in target])


def as_maps(maps: Any, images: Tensor, what: str) -> Tensor:
    """Finite (B, H, W) floats, one map for each of `images`."""
    values = as_tensor(maps, what).float()
    given, expected = tuple(values.shape), (len(images), *images.shape[2:])
    if given not in (expected, (expected[0], 1, *expected[1:])) and (1, *given) != expected:
        raise CapsxError(f"{what} must be {expected}, one for each image, but got {given}.")
    if not values.isfinite().all():
        raise CapsxError(f"{what} must be finite, but there is a NaN or an infinite value.")
    return values.reshape(expected)
