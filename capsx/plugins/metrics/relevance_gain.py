"""Whether the pixels that a map ranks highest matter more than those it ranks lowest."""

import torch
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Measurement, Metric, MetricBatch
from capsx.plugins.metrics.filling import Filling, checked_filling, filled_images, per_variant

_PERCENTS_HIDDEN = (5, 10, 20, 30, 50)


class RelevanceGain(Metric):
    """The score with the lowest pixels hidden, minus the score with the highest hidden.

    The curve is that difference with 5, 10, 20, 30 and 50% of the pixels hidden, and the value is
    its mean. Only the order of `raw` counts, so sparse and dense maps are treated alike, and noise
    gets 0 on average. It follows the symmetric relevance gain of Blücher, Vielhaben and Strodthoff
    (2024), who go on to hide every pixel.

    Paper: <https://arxiv.org/abs/2401.06654>

    Args:
        baseline: `model` (its baseline colour), `noise` or a grey level.
    """

    summary = (
        "How much more the score falls when the map's top pixels are hidden than when its bottom "
        "ones are, so that a random map gets 0."
    )
    higher_is_better = True
    spatial_axes = ANY_AXES
    decides = True
    curve_axes = ("step (5, 10, 20, 30, 50% hidden)", "score gained")

    def __init__(self, baseline: Filling = "model") -> None:
        self.baseline = checked_filling(baseline)

    def measure(self, model: Architecture, batch: MetricBatch) -> Measurement:
        filling = filled_images(batch, self.baseline)[:, None]
        pixels = batch.raw[0].numel()
        counts = [max(1, round(pixels * percent / 100)) for percent in _PERCENTS_HIDDEN]
        limits = per_variant(torch.tensor(counts, device=batch.raw.device), batch)

        def scores_hiding_first(ranks: Tensor) -> Tensor:
            def hidden(part: slice) -> Tensor:
                is_hidden = ranks[:, None, None] < limits[part]
                return torch.where(is_hidden, filling, batch.images[:, None])

            return batch.sweep(model, len(counts), hidden)

        ranks = batch.ranks(batch.raw)
        curves = scores_hiding_first(pixels - 1 - ranks) - scores_hiding_first(ranks)
        return Measurement(curves.mean(dim=1), curves)
