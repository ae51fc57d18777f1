"""How much of the image a map covers."""

from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Metric, MetricBatch, axes_from


class Density(Metric):
    """The map's mean. A dense map hides little, so it has a low drop whatever it shows.

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> images = torch.rand(2, 1, 28, 28)
        >>> maps = torch.zeros(2, 28, 28)
        >>> maps[:, :7] = 1
        >>> capsx.evaluate(model, images, maps, "density")
        tensor([0.2500, 0.2500])
    """

    summary = "How much of the image the map lights up, from 0 for none to 1 for all."
    spatial_axes = ANY_AXES

    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor:
        return batch.maps.mean(dim=axes_from(1, batch.maps))
