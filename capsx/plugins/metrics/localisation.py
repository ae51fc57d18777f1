"""Agreement with the true evidence."""

import torch
from torch import Tensor

from capsx.core import Architecture, Metric, MetricBatch


class Localisation(Metric):
    """The share of the map's mass inside the true mask. An empty map counts as an even one.

    Args:
        peak: instead, 1 if the highest pixel is inside, and else 0.
    """

    higher_is_better = True
    requires = {"masks"}

    def __init__(self, peak: bool = False) -> None:
        self.peak = peak

    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor:
        assert batch.masks is not None
        mass = (batch.ranks(batch.raw) == 0).float() if self.peak else batch.maps
        mass = torch.where(mass.sum(dim=(1, 2), keepdim=True) > 0, mass, 1)
        return (mass * batch.masks).sum(dim=(1, 2)) / mass.sum(dim=(1, 2))
