"""What a perturbation metric puts in place of the pixels that it removes."""

from typing import Literal

from torch import Tensor

from capsx.core import MetricBatch
from capsx.toolkit import in_range

#: Uniform noise, the model's baseline colour, or a grey level from 0 to 1.
Filling = Literal["noise", "model"] | float


def checked_filling(filling: Filling) -> Filling:
    return filling if isinstance(filling, str) else in_range("baseline", filling, 0.0, 1.0)


def filled_images(batch: MetricBatch, filling: Filling) -> Tensor:
    """Images of nothing but the filling. Those of one colour share their memory."""
    if filling == "noise":
        return batch.rand(*batch.images.shape[1:])
    if filling == "model":
        return batch.baseline.expand_as(batch.images)
    return batch.images.new_full((), filling).expand_as(batch.images)
