"""Maps that never look at the model. An explainer has to beat these to have said anything."""

import torch
from torch import Tensor

from capsx.core import Architecture, Batch, Explainer
from capsx.toolkit import blur


class Random(Explainer):
    """Control: uniform noise."""

    control = True

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        return batch.rand(*batch.images.shape[2:])


class Centre(Explainer):
    """Control: a Gaussian blob in the middle, whose deviation is a quarter of each side."""

    control = True

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        count, _, height, width = batch.images.shape
        rows, columns = (
            (torch.arange(side, device=batch.images.device) - (side - 1) / 2) / (side / 4)
            for side in (height, width)
        )
        return (-(rows[:, None] ** 2 + columns**2) / 2).exp().expand(count, -1, -1)


class Ink(Explainer):
    """Control: each pixel's distance from the baseline colour, blurred by one pixel."""

    control = True

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        return blur(torch.linalg.vector_norm(batch.images - batch.baseline, dim=1), sigma=1.0)


class Constant(Explainer):
    """Control: the same value everywhere."""

    control = True

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        return torch.ones_like(batch.images[:, 0])
