"""A metric."""

from torch import Tensor

from capsx.core import Architecture, Metric, MetricBatch


class LitArea(Metric):
    """The share of the pixels at which the map is over half of its peak."""

    summary = "The share of the image that the map lights up."
    higher_is_better = None  # it describes a map, so it gets no verdict

    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor:
        return (batch.maps > 0.5).float().mean(dim=(1, 2))
