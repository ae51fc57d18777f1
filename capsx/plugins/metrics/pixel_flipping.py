"""The score as the most relevant pixels go or come first (Petsiuk, Das and Saenko 2018)."""

import torch
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Measurement, Metric, MetricBatch
from capsx.plugins.metrics.filling import Filling, checked_filling, filled_images, per_variant
from capsx.toolkit import in_range, pick_scores


class Deletion(Metric):
    """The area under the score as pixels, highest `raw` first, turn to the baseline colour.

    The curve is the target's score against the share of pixels deleted, from 0 to 1.

    Paper: <https://arxiv.org/abs/1806.07421>

    Args:
        steps: equal shares of the pixels; the curve has one point more.
        baseline: `model` (its baseline colour), `noise` or a grey level.
    """

    summary = "The average score that is left as pixels are erased, the map's top ones first."
    higher_is_better = False
    spatial_axes = ANY_AXES
    curve_axes = ("steps of pixels deleted", "score")

    def __init__(self, steps: int = 10, baseline: Filling = "model") -> None:
        self.steps = in_range("steps", steps, 1, 10_000)
        self.baseline = checked_filling(baseline)

    def start_and_end(self, images: Tensor, blank: Tensor) -> tuple[Tensor, Tensor]:
        return images, blank

    def measure(self, model: Architecture, batch: MetricBatch) -> Measurement:
        start, end = self.start_and_end(batch.images, filled_images(batch, self.baseline))
        ranks = batch.ranks(batch.raw)[:, None, None]
        steps = torch.arange(1, self.steps, device=ranks.device)
        counts = (steps * batch.raw[0].numel() / self.steps).round()

        def changed(part: slice) -> Tensor:
            return torch.where(
                ranks < per_variant(counts[part], batch), end[:, None], start[:, None]
            )

        between = [batch.sweep(model, self.steps - 1, changed)] if self.steps > 1 else []
        first, last = (_scores_on(images, model, batch)[:, None] for images in (start, end))
        curves = torch.cat([first, *between, last], dim=1)
        return Measurement(torch.trapezoid(curves, dx=1 / self.steps), curves)


class Insertion(Deletion):
    """The area under the score as pixels, highest `raw` first, appear on the baseline colour.

    The options are those of `deletion`.

    Paper: <https://arxiv.org/abs/1806.07421>
    """

    summary = "The average score as pixels appear on a blank image, the map's top ones first."
    higher_is_better = True
    curve_axes = ("steps of pixels inserted", "score")

    def start_and_end(self, images: Tensor, blank: Tensor) -> tuple[Tensor, Tensor]:
        return blank, images


def _scores_on(images: Tensor, model: Architecture, batch: MetricBatch) -> Tensor:
    """The targets' scores at one end of the curve, from as few passes as that takes."""
    if images is batch.images:
        return batch.target_scores
    are_one_image = images.stride(0) == 0
    scores = batch.run(model, (images[:1] if are_one_image else images).contiguous())
    return pick_scores(scores.expand_as(batch.scores), batch.targets)
