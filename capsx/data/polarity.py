"""Noticing an image that is the negative of what a model knows."""

import warnings
from collections.abc import Sequence

from torch import Tensor

from capsx.core.architecture import Architecture
from capsx.core.errors import CapsxWarning


def warn_of_polarity(
    model: Architecture, images: Tensor, names: Sequence[str], inverted: bool
) -> None:
    usual, levels = float(model.baseline.mean()), images.flatten(1).median(dim=1).values
    odd = [name for name, level in zip(names, levels, strict=True) if abs(level - usual) > 0.5]
    if odd and abs(usual - 0.5) > 0.2:
        these, known = ("dark on light", "light on dark")[:: 1 if usual < 0.5 else -1]
        message = (
            f"{', '.join(odd[:3])}{' and others' * (len(odd) > 3)}: seemingly {these}, but the model "
            f"was trained on {known}. Try {'without' if inverted else 'with'} --invert."
        )
        warnings.warn(message, CapsxWarning, stacklevel=1)
