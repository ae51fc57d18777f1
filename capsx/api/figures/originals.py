"""The picture to draw for an explained image: its original, where that can be had."""

import warnings
from dataclasses import replace
from typing import Any

from torch import Tensor

from capsx.core import CapsxError, CapsxWarning
from capsx.core.preprocessing import Preprocessing
from capsx.core.source import Source
from capsx.data.masks.given import at_input_size, placed, without_soft_edges
from capsx.data.transforms.preprocessing import UserPreprocessing
from capsx.drawing.pictures import Picture, compact

#: An original gives the model's input again, up to rounding to bytes.
_TOLERANCE = 0.01


def picture_of(image: Tensor, source: Source, mask: Any = None) -> Picture:
    """`image` is the model's input. `mask` replaces the source's own; False stands for none."""
    image = image.detach().cpu()
    if image.ndim != 3:  # signals and volumes are drawn as the model saw them
        return Picture(image, _mask_on_input(tuple(image.shape[1:]), source, mask))
    original = _original(image, source)
    picture = original or Picture(image)
    if mask is False:
        return picture
    if mask is None:
        return replace(picture, mask=_own_mask(source, at_own_size=original is not None))
    size = (image.shape[1], image.shape[2])
    marked, covers_original = placed(without_soft_edges(mask), source, size)
    if not covers_original:
        return replace(picture, mask=marked, masked=picture.seen)
    if original is None and source.preprocessing:
        marked = source.preprocessing.reframe_mask(marked)
    return replace(picture, mask=marked)


def _mask_on_input(size: tuple[int, ...], source: Source, mask: Any) -> Tensor | None:
    if mask is None:
        own = _own_mask(source, at_own_size=source.preprocessing is not None)
        return (
            source.preprocessing.reframe_mask(own)
            if source.preprocessing and own is not None
            else None
        )
    return None if mask is False else at_input_size(without_soft_edges(mask), source, size)


def _original(image: Tensor, source: Source) -> Picture | None:
    """None unless steps of known geometry turn it into `image`, so that a map lies true on it."""
    if source.read is None or source.preprocessing is None:
        return None
    uncropped = Preprocessing(len(image), (image.shape[1], image.shape[2]))
    is_users = isinstance(source.preprocessing, UserPreprocessing)
    known = source.preprocessing if is_users else replace(uncropped, crop=source.preprocessing.crop)
    try:
        with warnings.catch_warnings(action="ignore"):  # they were given at the first reading
            pixels = source.read().detach().cpu()
        # A plain one is recoloured only once it is small.
        again = known(pixels) if is_users else uncropped(known.reframe(pixels))
    except CapsxError as error:
        cause = str(error)
    else:
        if ((1 - again if source.inverted else again) - image).abs().max() <= _TOLERANCE:
            seen = known.input_box(*pixels.shape[1:])
            return Picture(compact(pixels, source.inverted), seen=seen)
        cause = f"{source.file or 'An image'} has changed, or was more than cropped and resized."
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
