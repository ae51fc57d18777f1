"""Agreement with the true evidence."""

import torch
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Metric, MetricBatch, axes_from


class Localisation(Metric):
    """The share of the map's mass inside the true mask. An empty map counts as an even one.

    An image whose mask is empty, such as a healthy scan, has nothing to find, and gets NaN.

    With `peak`, it is the pointing game of Zhang et al. (2016).

    Paper: <https://arxiv.org/abs/1608.00507>

    Args:
        peak: instead, 1 if the highest pixel is inside, and else 0.

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> images = torch.rand(2, 1, 28, 28)
        >>> maps = torch.eye(28).expand(2, 28, 28)
        >>> masks = torch.zeros(2, 28, 28)
        >>> masks[:, :14] = 1
        >>> capsx.evaluate(model, images, maps, "localisation", masks=masks)
        tensor([0.5000, 0.5000])
    """

    summary = (
        "How much of the map (or, with peak, how often its top pixel) is inside the true mask."
    )
    higher_is_better = True
    spatial_axes = ANY_AXES
    requires = {"masks"}
    skips_empty_masks = True
    revision = 2

    def __init__(self, peak: bool = False) -> None:
        self.peak = peak

    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor:
        assert batch.masks is not None
        mass = (batch.ranks(batch.raw) == 0).float() if self.peak else batch.maps
        axes = axes_from(1, mass)
        mass = torch.where(mass.sum(dim=axes, keepdim=True) > 0, mass, 1)
        return (mass * batch.masks).sum(dim=axes) / mass.sum(dim=axes)
