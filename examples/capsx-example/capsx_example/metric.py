"""A metric."""

import torch
from torch import Tensor

from capsx.core import Architecture, Metric, MetricBatch


class Sparseness(Metric):
    """The Gini index of the map: 0 if it is even, near 1 if one pixel holds it all."""

    higher_is_better = True

    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor:
        values = batch.maps.flatten(1).sort().values
        count = values.shape[1]
        weights = (2 * torch.arange(1, count + 1).to(values) - count - 1) / count
        return values @ weights / values.sum(dim=1).clamp(min=1e-12)
