"""The picture to draw for an explained image: its original, where that can be had."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from capsx.core import CapsxError, CapsxWarning
from capsx.core.preprocessing import Preprocessing
from capsx.core.source import Source
from capsx.data.masks.reading import read_mask
from capsx.data.tensors import as_tensor
from capsx.drawing.pictures import Picture

#: An original gives the model's input again, up to rounding to bytes.
_TOLERANCE = 0.01


def given_masks(masks: Any, count: int) -> list[Any]:
    """A mask, a path or None for each image. False stands for no outline."""
    if masks is None or isinstance(masks, bool):
        return [False if masks is False else None] * count
    is_one_array = isinstance(masks, Tensor | np.ndarray) and masks.ndim == 2
    if is_one_array or isinstance(masks, str | os.PathLike):
        masks = [masks]
    if not isinstance(masks, Tensor | np.ndarray | list | tuple) or getattr(masks, "ndim", 1) == 0:
        raise CapsxError(f"masks= must be (B, H, W) or a list, got {type(masks).__name__}.")
    if len(masks) != count:
        raise CapsxError(f"masks= has {len(masks)} masks for {count} images. Give one for each.")
    return list(masks)


def picture_of(image: Tensor, source: Source, mask: Any = None) -> Picture:
    """`image` is the model's input. `mask`, from `given_masks`, replaces the source's own."""
    image = image.detach().cpu()
    original = _original(image, source)
    picture = original or Picture(image)
    if mask is False:
        return picture
    if mask is None:
        return replace(picture, mask=_own_mask(source, at_own_size=original is not None))
    marked = _as_mask(mask, source)
    if marked.shape == picture.pixels.shape[1:]:
        return replace(picture, mask=marked)
    if marked.shape == image.shape[1:]:
        return replace(picture, mask=marked, masked=picture.seen)
    sizes = dict.fromkeys(tuple(pixels.shape[1:]) for pixels in (picture.pixels, image))
    raise CapsxError(
        f"The mask of {source.file or 'an image'} must be {' or '.join(map(str, sizes))}, but "
        f"masks= has {tuple(marked.shape)}."
    )


def _original(image: Tensor, source: Source) -> Picture | None:
    """None unless a plain crop and resize turn it into `image`, so that a map lies true on it."""
    if source.read is None or source.preprocessing is None:
        return None
    plain = Preprocessing(len(image), (image.shape[1], image.shape[2]), source.preprocessing.crop)
    try:
        with warnings.catch_warnings(action="ignore"):  # they were given at the first reading
            pixels = source.read().detach().cpu()
        pixels = 1 - pixels if source.inverted else pixels
        if (plain(pixels) - image).abs().max() <= _TOLERANCE:
            return Picture(pixels, seen=plain.kept_box(*pixels.shape[1:]))
        cause = f"{source.file or 'An image'} has changed, or was more than cropped and resized."
    except CapsxError as error:
        cause = str(error)
    warnings.warn(f"{cause} It is drawn as the model saw it.", CapsxWarning, stacklevel=1)
    return None


def _own_mask(source: Source, at_own_size: bool) -> Tensor | None:
    if source.read_mask is None or not at_own_size:
        return None
    try:
        mask = source.read_mask()
    except CapsxError as error:
        warnings.warn(f"{error} It is not outlined.", CapsxWarning, stacklevel=1)
        return None
    return None if mask is None else mask.bool()


def _as_mask(mask: Any, source: Source) -> Tensor:
    if isinstance(mask, str | os.PathLike):
        mask = read_mask([Path(mask)], Path(source.file or mask))
    values = as_tensor(mask, "Each of masks=").cpu()
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    values = values.float()
    is_soft = bool(((values > 0) & (values < 1)).any())
    if not values.isfinite().all() or (values < 0).any():
        raise CapsxError("masks= must be zero for the background and positive for the object.")
    # Resizing leaves a mask with soft edges.
    return values >= values.max() / 2 if is_soft else values > 0
