"""Values that suit a model's inputs: from 0 to 1 for images, and in any unit for the others."""

import math

from torch import Tensor

from capsx.core import Architecture, per_channel
from capsx.core.options import in_range

_LARGEST_LEVEL = 1e30


def checked_level(level: float, num_axes: int | None = None) -> float:
    """Return `level`, a plugin's `baseline` option, once it is known to suit such inputs.

    A constructor, which does not know the inputs yet, leaves `num_axes` out.

    Raises:
        CapsxError: it is no finite number, or it is for images and not from 0 to 1.
    """
    low, high = (0.0, 1.0) if num_axes == 2 else (-_LARGEST_LEVEL, _LARGEST_LEVEL)
    return in_range("baseline", level, low, high)


def noise_like_inputs(model: Architecture, uniform: Tensor) -> Tensor:
    """Return (B, C, *S) noise from 0 to 1 on the scale of the model's inputs.

    For images that is as it is. Otherwise it gets the mean and deviation of the training data, or
    the baseline and 1 where the model does not keep those.
    """
    if model.num_axes == 2:
        return uniform
    mean, deviation = model.baseline, model.baseline.new_ones(1)
    if model.input_statistics is not None:
        mean, deviation = model.input_statistics
    mean, deviation = (per_channel(each, model.num_axes).to(uniform) for each in (mean, deviation))
    return mean + deviation * math.sqrt(12) * (uniform - 0.5)
