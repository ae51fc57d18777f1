"""What happens to the score when the image is multiplied by its map.

Both metrics are from [Chattopadhyay et al. 2018](https://arxiv.org/abs/1710.11063). Y is the
target's score on the image, and O its score on image × map. Under the protocol `ranked`, the image
fades to the baseline colour instead of black, as a signal or a volume always does.
"""

import torch
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Metric, MetricBatch
from capsx.toolkit import pick_scores


def masked_score(model: Architecture, batch: MetricBatch) -> Tensor:
    return pick_scores(batch.run(model, batch.masked_images()), batch.targets)


class AverageDrop(Metric):
    """The share of the score lost on image × map: `100 · max(0, Y − O) / Y`."""

    summary = (
        "The percentage of the score that is lost when only what the map lights up is kept, "
        "which favours maps that light up everything."
    )
    higher_is_better = False
    spatial_axes = ANY_AXES
    read_beside = "density"

    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor:
        whole = batch.target_scores
        lost = (whole - masked_score(model, batch)).relu()
        return 100 * lost / torch.where(whole != 0, whole.abs(), torch.inf)


class AverageIncrease(Metric):
    """100 if the score rises on image × map, and else 0."""

    summary = "The percentage of images whose score rises when only what the map lights up is kept."
    higher_is_better = True
    spatial_axes = ANY_AXES
    read_beside = "density"

    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor:
        return 100.0 * (masked_score(model, batch) > batch.target_scores)
