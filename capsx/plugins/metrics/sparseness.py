"""How concentrated a map is."""

import torch
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Metric, MetricBatch


class Sparseness(Metric):
    """The Gini index of the absolute `raw` map (Chalasani et al. 2020).

    It is 0 for an even map, and for a map of zeros. With all the mass on one of n pixels it is
    `1 − 1/n`.

    Paper: <https://arxiv.org/abs/1810.06583>

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> images = torch.rand(2, 1, 28, 28)
        >>> maps = torch.zeros(2, 28, 28)
        >>> maps[:, :7] = 1
        >>> capsx.evaluate(model, images, maps, "sparseness")
        tensor([0.7500, 0.7500])
    """

    summary = "How concentrated the map is, from 0 for an even map to nearly 1 for a single pixel."
    spatial_axes = ANY_AXES

    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor:
        sizes = batch.raw.abs().flatten(1).sort(dim=1).values
        pixels, peak = sizes.shape[1], sizes[:, -1:]
        sizes = sizes / torch.where(peak > 0, peak, 1)  # so that no sum overflows
        weights = torch.arange(1 - pixels, pixels, 2, device=sizes.device).to(sizes) / pixels
        # The weights sum to 0, so taking off the smallest size only makes an even map exactly 0.
        spread = (weights * (sizes - sizes[:, :1])).sum(dim=1)
        return spread / sizes.sum(dim=1).clamp(min=1)
