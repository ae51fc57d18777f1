"""Remove and debias: deletion in which the shape of the hole tells the model nothing."""

import torch
from torch import Tensor

from capsx.core import Architecture, Measurement, Metric, MetricBatch
from capsx.plugins.metrics.imputation import imputed
from capsx.toolkit import in_range

_PERCENTS_REMOVED = range(10, 100, 10)


class ROAD(Metric):
    """The mean score as the highest pixels are filled in from their neighbours (Rong et al. 2022).

    The curve is the target's score with 10, 20, … 90% of the pixels removed, highest `raw` first.
    Each removed pixel becomes the mean of its neighbours (1/6 for direct ones, 1/12 for diagonal
    ones) plus noise. An image costs nine passes and nine sparse factorisations on the CPU.

    Paper: <https://arxiv.org/abs/2202.00449>

    Args:
        noise: the standard deviation of the Gaussian noise on the removed pixels.

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> images = torch.rand(2, 1, 28, 28)
        >>> maps = torch.rand(2, 28, 28)
        >>> capsx.evaluate(model, images, maps, "road").shape
        torch.Size([2])
    """

    summary = (
        "The average score that is left when the map's top pixels are painted over from their "
        "neighbours."
    )
    higher_is_better = False
    curve_axes = ("step (10 to 90% removed)", "score")

    def __init__(self, noise: float = 0.01) -> None:
        self.noise = in_range("noise", noise, 0.0, 1.0)

    def measure(self, model: Architecture, batch: MetricBatch) -> Measurement:
        images, ranks = batch.images.cpu(), batch.ranks(batch.raw).cpu()
        pixels = ranks[0].numel()
        counts = [min(round(pixels * percent / 100), pixels - 1) for percent in _PERCENTS_REMOVED]
        draws = [torch.randn(images.shape[1:], generator=each) for each in batch.generators]
        noise = self.noise * torch.stack(draws).to(images)

        def without_highest(count: int) -> Tensor:
            removed = ranks < count
            filled = [imputed(*pair) for pair in zip(images, removed, strict=True)]
            return torch.stack(filled) + noise * removed[:, None]

        def variants(part: slice) -> Tensor:
            return torch.stack(list(map(without_highest, counts[part])), dim=1).to(batch.images)

        curves = batch.sweep(model, len(counts), variants)
        return Measurement(curves.mean(dim=1), curves)
