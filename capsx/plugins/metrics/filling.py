"""What a perturbation metric puts in place of the pixels that it removes."""

from typing import Literal

from torch import Tensor

from capsx.core import MetricBatch, axes_from
from capsx.toolkit import checked_level

#: Uniform noise, the model's baseline colour, or a level, which for images is a grey from 0 to 1.
Filling = Literal["noise", "model"] | float


def checked_filling(filling: Filling) -> Filling:
    return filling if isinstance(filling, str) else checked_level(filling)


def filled_images(batch: MetricBatch, filling: Filling) -> Tensor:
    """Images of nothing but the filling. Those of one colour share their memory."""
    if filling == "noise":
        lowest, span = value_ranges(batch.images)
        return lowest + span * batch.rand(*batch.images.shape[1:])
    if filling == "model":
        return batch.baseline.expand_as(batch.images)
    level = checked_level(filling, num_axes=batch.images.ndim - 2)
    return batch.images.new_full((), level).expand_as(batch.images)


def value_ranges(images: Tensor) -> tuple[Tensor | float, Tensor | float]:
    """The lowest value and the span: 0 and 1 for images, and else each input's own, by channel."""
    if images.ndim == 4:
        return 0.0, 1.0
    lowest = images.amin(dim=axes_from(2, images), keepdim=True)
    return lowest, images.amax(dim=axes_from(2, images), keepdim=True) - lowest


def per_variant(values: Tensor, batch: MetricBatch) -> Tensor:
    """(n,) values, shaped to broadcast against (B, n, C, *S) variants of the batch."""
    return values.reshape(-1, *[1] * (batch.images.ndim - 1))
