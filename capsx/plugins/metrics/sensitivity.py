"""Does the map change when it should? One that ignores the class or the weights scores 1."""

import copy

import torch
from torch import Tensor

from capsx.core import Architecture, Explanation, Measurement, Metric, MetricBatch
from capsx.toolkit import heatmap, is_constant, strongest_rival

#: At this correlation, one map accounts for about two thirds of the other's variance.
_SANITY_LIMIT = 0.8


def absolute_correlation(first: Tensor, second: Tensor) -> Tensor:
    """|Pearson's r| of (B, H, W) maps; 1 where either is constant."""
    centred = [maps.flatten(1) - maps.mean(dim=(1, 2))[:, None] for maps in (first, second)]
    correlation = torch.cosine_similarity(centred[0], centred[1], eps=1e-30).abs().clamp(max=1)
    return torch.where(is_constant(first) | is_constant(second), 1, correlation)


def likeness(batch: MetricBatch, rerun: Explanation) -> Tensor:
    """The absolute correlation of the batch's heatmaps with a rerun's, under any protocol."""
    # Ranks would make two sparse maps alike, through the order that their ties share.
    maps = heatmap(batch.raw) if batch.ranked else batch.maps
    return absolute_correlation(maps, heatmap(rerun.raw))


class ClassSensitivity(Metric):
    """The absolute correlation with the map for the strongest rival class.

    The value is 1 for an explainer that ignores the class, and for a constant map.
    """

    summary = "How alike the maps for two rival classes are, where 1 means the class is ignored."
    higher_is_better = False
    sanity_limit = _SANITY_LIMIT
    requires = {"explainer"}

    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor:
        rivals = strongest_rival(batch.scores, batch.targets)
        return likeness(batch, batch.explain(targets=rivals))


class ModelSensitivity(Metric):
    """The absolute correlation with the map from randomised weights (Adebayo et al. 2018).

    Every parameter is drawn anew, from a normal with its own tensor's mean and deviation.
    The value is 1 for an explainer that ignores the weights, and for a constant map.

    An explainer with noise of its own gets less, whether or not it looks at the model. So the curve
    starts with the correlation for the unchanged weights, and a report judges the checks by that.

    Paper: <https://arxiv.org/abs/1810.03292>
    """

    summary = "How alike the map stays when the weights are scrambled, where 1 means the model is ignored."
    higher_is_better = False
    sanity_limit = _SANITY_LIMIT
    requires = {"explainer"}
    curve_axes = ("weights (0 trained, 1 randomised)", "correlation")
    revision = 2

    def measure(self, model: Architecture, batch: MetricBatch) -> Measurement:
        randomised = copy.deepcopy(model)
        generator = torch.Generator().manual_seed(batch.seed)
        for parameter in filter(torch.is_floating_point, randomised.parameters()):
            noise = torch.randn(parameter.shape, generator=generator).to(parameter)
            parameter.copy_(parameter.mean() + parameter.std(correction=0) * noise)
        values = likeness(batch, batch.explain(model=randomised))
        repeats = likeness(batch, batch.explain())
        return Measurement(values, torch.stack([repeats, values], dim=1))
