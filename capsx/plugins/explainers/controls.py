"""Maps that never look at the model. An explainer has to beat these to have said anything."""

import torch
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Batch, Explainer
from capsx.toolkit import blur


class Random(Explainer):
    """Control: uniform noise."""

    control = True
    spatial_axes = ANY_AXES

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        return batch.rand(*batch.images.shape[2:])


class Centre(Explainer):
    """Control: a Gaussian blob in the middle, whose deviation is a quarter of each side."""

    control = True
    spatial_axes = ANY_AXES

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        count, _, *size = batch.images.shape
        offsets = [
            (torch.arange(side, device=batch.images.device) - (side - 1) / 2) / (side / 4)
            for side in size
        ]
        squares = torch.stack(torch.meshgrid(offsets, indexing="ij")).square().sum(dim=0)
        return (-squares / 2).exp().expand(count, *size)


class Ink(Explainer):
    """Control: each pixel's distance from the baseline colour, blurred as vote-map is."""

    control = True
    spatial_axes = ANY_AXES

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        return blur(torch.linalg.vector_norm(batch.images - batch.baseline, dim=1))


class Constant(Explainer):
    """Control: the same value everywhere."""

    control = True
    spatial_axes = ANY_AXES

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        return torch.ones_like(batch.images[:, 0])
