"""Checks that turn what users pass into clean tensors."""

import math
import numbers
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from einops import rearrange
from PIL import Image
from torch import Tensor

from capsx.core.axes import input_noun
from capsx.core.errors import CapsxError, unknown_name
from capsx.core.preprocessing import Preprocessing, input_floats
from capsx.data.images import read_prepared, read_unless_dark
from capsx.data.transforms.preprocessing import UserPreprocessing

_FILE_OR_PILLOW = (str, os.PathLike, Image.Image)
_AXIS_NAMES = {1: "length", 2: "height, width", 3: "depth, height, width"}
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


def one_image(image: Any, what: str, num_axes: int = 2) -> Tensor:
    """(C, *S) floats from a tensor or an array. An image may also be a Pillow image or a path."""
    if isinstance(image, _FILE_OR_PILLOW) and num_axes == 2:
        return read_unless_dark(
            image, "Give its file with pixel_range=, or scale it to a tensor in [0, 1] yourself"
        )
    pixels = as_tensor(image, what)
    if pixels.ndim not in (num_axes, num_axes + 1) or pixels.numel() == 0:
        axes = {1: "L", 2: "H, W", 3: "D, H, W"}[num_axes]
        raise CapsxError(f"{what} must be (C, {axes}), got {tuple(pixels.shape)}.")
    if num_axes == 2 and pixels.ndim == 3 and pixels.shape[2] in (1, 3) and pixels.shape[0] > 4:
        pixels = rearrange(pixels, "h w c -> c h w")
    return input_floats(pixels[None] if pixels.ndim == num_axes else pixels, num_axes, what)


def prepared_image(image: Any, preprocessing: Preprocessing, what: str) -> Tensor:
    """`one_image`, as a model's input on the CPU."""
    if isinstance(image, _FILE_OR_PILLOW) and isinstance(preprocessing, UserPreprocessing):
        return read_prepared(image, preprocessing)  # which knows how the user's loader reads
    num_axes = getattr(preprocessing, "num_axes", 2)  # a user's callable has none
    values = one_image(image, what, num_axes).cpu()
    # Stretching a signal would move its frequencies, and neither kind has colours to convert.
    if num_axes != 2 and values.shape != preprocessing.shape:
        raise CapsxError(
            f"{what} must be {preprocessing.shape}, as (channels, {_AXIS_NAMES[num_axes]}), but "
            f"got {tuple(values.shape)}."
        )
    return preprocessing(values)


def without_second_crop(preprocessing: Preprocessing, images: Iterable[Any]) -> Preprocessing:
    """The preprocessing for these images: with no crop or transform, if they are inputs already.

    Files and Pillow images are always originals. Tensors and arrays are inputs if all have the
    final size. `images` is read only if the crop would cut an image of that size.
    """
    is_users = isinstance(preprocessing, UserPreprocessing)
    crop = getattr(preprocessing, "crop", None)  # a user's callable has none
    if not is_users and (not crop or crop >= max(preprocessing.size)):
        return preprocessing
    for image in images:
        if isinstance(image, _FILE_OR_PILLOW):
            return preprocessing
        if one_image(image, "Each image").shape[1:] != preprocessing.size:
            return preprocessing
    return replace(preprocessing.at_size(preprocessing.size), crop=None)


def as_stack(images: Any, input_shape: tuple[int, ...]) -> Any:
    """A tensor or an array of one image or of several, as (B, C, *S). No value is read."""
    num_axes = len(input_shape) - 1
    noun = input_noun(num_axes)
    if not isinstance(images, Tensor | np.ndarray):
        raise CapsxError(
            "Images must be a tensor, an array, a Pillow image, a path, a data set or a "
            f"DataLoader, got {type(images).__name__}."
        )
    shape = tuple(images.shape)
    if input_shape in (shape, (1, *shape)):
        images = images.reshape(1, *input_shape)
    if tuple(images.shape[1:]) != input_shape:
        raise CapsxError(
            f"The model takes {noun}s of shape (B, {', '.join(map(str, input_shape))}), as (batch, "
            f"channels, {_AXIS_NAMES[num_axes]}), but got {shape}. {_remedy(shape, input_shape)}"
        )
    if len(images) == 0:
        raise CapsxError(f"There are no {noun}s: the batch is empty.")
    return images


def _remedy(shape: tuple[int, ...], input_shape: tuple[int, ...]) -> str:
    channels, *size = input_shape
    if len(size) == 2:
        return "Resize or convert them, for example with model.preprocessing(image)."
    if shape[-len(input_shape) :] == (*size, channels):
        return f"Their channels seem to be last: use torch.movedim(x, -1, {-len(input_shape)})."
    if channels == 1 and shape[1:] == tuple(size):
        return "Add the axis of their one channel, as in x[:, None]."
    return "Give them the channels and the size of those that it was trained on."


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


def as_targets(
    target: Any, count: int, classes: Sequence[str], device: torch.device
) -> Tensor | None:
    """(count,) class indices, from one class for all images or one for each."""
    if target is None:
        return None
    if isinstance(target, Tensor | np.ndarray):
        target = target.tolist()
    if not isinstance(target, list | tuple | range):
        return torch.full((count,), class_index(target, classes)).to(device)
    if len(target) != count:
        raise CapsxError(f"Got {len(target)} targets for {count} images. Give one, or one each.")
    return torch.tensor([class_index(value, classes) for value in target]).to(device)


def as_maps(maps: Any, expected: tuple[int, ...], what: str) -> Any:
    """Finite values of the expected shape, (B, *S). An array is not copied, nor made a tensor."""
    is_array = isinstance(maps, np.ndarray) and maps.dtype.kind in "biuf"
    values = maps if is_array else as_tensor(maps, what).float()
    given = tuple(values.shape)
    if given not in (expected, (expected[0], 1, *expected[1:])) and (1, *given) != expected:
        raise CapsxError(f"{what} must be {expected}, one for each image, but got {given}.")
    # A NaN shows in the extremes, which take no memory to find.
    extremes = np.array([values.min(), values.max()]) if is_array else torch.stack(values.aminmax())
    if not as_tensor(extremes, what).float().isfinite().all():
        raise CapsxError(f"{what} must be finite, but there is a NaN or an infinite value.")
    return values.reshape(expected)
