"""How much of the image a map covers."""

from torch import Tensor

from capsx.core import Architecture, Metric, MetricBatch


class Density(Metric):
    """The map's mean. A dense map hides little, so it has a low drop whatever it shows."""

    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor:
        return batch.maps.mean(dim=(1, 2))
