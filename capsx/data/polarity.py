"""Noticing an image that is the negative of what a model knows."""

import warnings
from collections.abc import Sequence

from torch import Tensor

from capsx.core.architecture import Architecture
from capsx.core.axes import input_noun
from capsx.core.errors import CapsxError, CapsxWarning
from capsx.drawing.words import listed


def check_invertible(model: Architecture, invert: bool) -> None:
    if invert and model.num_axes != 2:
        noun = input_noun(model.num_axes)
        raise CapsxError(f"invert= swaps an image's dark and light, but the model takes {noun}s.")


def warn_of_polarity(
    model: Architecture, images: Tensor, names: Sequence[str], inverted: bool
) -> None:
    """Warn of images whose background is light where the training images' was dark, or the reverse."""
    if model.num_axes != 2:
        return
    usual = float(model.baseline.mean())
    medians = images.flatten(1).median(dim=1).values
    odd = [name for name, median in zip(names, medians, strict=True) if abs(median - usual) > 0.5]
    if not odd or abs(usual - 0.5) <= 0.2:
        return
    if usual < 0.5:
        contrast = "seemingly dark on light, but the model was trained on light on dark"
    else:
        contrast = "seemingly light on dark, but the model was trained on dark on light"
    advice = f"Try {'without' if inverted else 'with'} invert=True."
    warnings.warn(f"{listed(odd, 4)}: {contrast}. {advice}", CapsxWarning, stacklevel=1)
