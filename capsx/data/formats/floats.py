"""From an image's stored values to floats in [0, 1], a band of rows at a time."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from capsx.core.preprocessing import Preprocessing, central_square
from capsx.data.formats.stored import BAND_PIXELS, Refusal, StoredImage, bands
from capsx.data.transforms.preprocessing import UserPreprocessing

_Range = tuple[float, float] | None


def scaled(image: StoredImage, pixel_range: _Range) -> Tensor:
    """The whole image as (1 or 3, H, W)."""
    height, width, channels = image.values.shape
    ground = _ground(image, pixel_range)
    pixels = torch.empty(channels, height, width, dtype=torch.float32, device="cpu")
    for band in bands(height, width):
        pixels[:, band] = _flattened(image, band, pixel_range, ground)
    return pixels


def prepared(image: StoredImage, preprocessing: Preprocessing) -> Tensor:
    """What `preprocessing` makes of the scaled image, in little memory."""
    height, width, _ = image.values.shape
    pixel_range = preprocessing.pixel_range
    if isinstance(preprocessing, UserPreprocessing):
        image = _as_loaded_by_user(image, preprocessing)
    is_small = height * width <= BAND_PIXELS or (height, width) == preprocessing.size
    if is_small or type(preprocessing) is not Preprocessing:  # a subclass may do anything
        return preprocessing(scaled(image, pixel_range))
    preprocessing.check_proportions(height, width)
    ground = _ground(image, pixel_range)
    if preprocessing.crop:
        square = central_square(preprocessing.crop, height, width)
        alpha = None if image.alpha is None else image.alpha[square]
        image = replace(image, values=image.values[square], alpha=alpha)
    # Bilinear resizing is separable, so each band can be narrowed before the rows are merged.
    channels, _, new_width = preprocessing.shape
    narrow = torch.empty(channels, len(image.values), new_width, dtype=torch.float32, device="cpu")
    for band in bands(*image.values.shape[:2]):
        narrowing = Preprocessing(channels, (band.stop - band.start, new_width))
        narrow[:, band] = narrowing(_flattened(image, band, pixel_range, ground))
    return Preprocessing(channels, preprocessing.size)(narrow)


def _as_loaded_by_user(image: StoredImage, preprocessing: UserPreprocessing) -> StoredImage:
    """As from `Image.open(file).convert("RGB")`, which drops alpha and follows no EXIF tag."""
    if image.is_turned and not preprocessing.turns_upright:
        raise Refusal(
            "its EXIF tag turns it, and capsx cannot know whether your own loader follows that "
            "tag; torchvision's and timm's do not. To have it read upright, start transform= with "
            "PIL.ImageOps.exif_transpose. Or else save it without the tag"
        )
    return replace(image, alpha=None)


def _floats(rows: np.ndarray, black: float, white: float) -> Tensor:
    exact = np.float32 if rows.itemsize <= 2 else np.float64
    values: np.ndarray = rows.transpose(2, 0, 1).astype(exact, order="C")
    values -= black
    values /= white - black
    return torch.from_numpy(values).clamp_(0, 1).float()


def _colour_and_alpha(
    image: StoredImage, band: slice, pixel_range: _Range
) -> tuple[Tensor, Tensor | None]:
    ends = pixel_range or image.own
    if ends is None:
        low, high = image.values.min(), image.values.max()
        raise Refusal(
            f"its values run from {low:.6g} to {high:.6g}, and a file of this kind does not say "
            "which are black and white. Give those as pixel_range=, or rescale it"
        )
    if not ends[0] < ends[1]:
        raise Refusal(f"the value for white must be above that for black, got {ends}")
    if image.curve and not pixel_range:
        colour = _floats(image.curve(image.values[band]), 0, 1)
    else:
        colour = _floats(image.values[band], *ends)
    alpha = None if image.alpha is None else _floats(image.alpha[band], 0, image.opaque)
    if image.premultiplied and alpha is not None:
        colour = (colour / alpha.clamp(min=1e-6)).clamp(0, 1)
    return 1 - colour if image.inverted else colour, alpha


def _ground(image: StoredImage, pixel_range: _Range) -> float:
    """Transparent is black, unless all that shows is dark ink, which black would swallow."""
    for band in bands(*image.values.shape[:2]) if image.alpha is not None else ():
        colour, alpha = _colour_and_alpha(image, band, pixel_range)
        if alpha is not None and (colour * (alpha > 0)).max() >= 0.5:
            return 0.0
    return 1.0


def _flattened(image: StoredImage, band: slice, pixel_range: _Range, ground: float) -> Tensor:
    colour, alpha = _colour_and_alpha(image, band, pixel_range)
    return colour if alpha is None else (colour * alpha + (1 - alpha) * ground).clamp(0, 1)
