"""Does the map change when it should? One that ignores the class or the weights scores 1."""

import torch
from torch import Tensor

from capsx.core import (
    ANY_AXES,
    Architecture,
    Measurement,
    Metric,
    MetricBatch,
    NotApplicable,
    axes_from,
)
from capsx.plugins.metrics.randomising import randomised
from capsx.toolkit import heatmap, is_constant, strongest_rival

#: At this correlation, one map accounts for about two thirds of the other's variance.
_SANITY_LIMIT = 0.8
#: How many random networks are tried for an image whose map they leave constant.
_DRAWS = 8


def likeness(batch: MetricBatch, rerun: Tensor) -> Tensor:
    """|Pearson's r| of the batch's heatmaps with a rerun's (B, *S) heatmaps.

    It is 1 where the batch's own is constant, and else 0 where the rerun's is.
    """
    own = _own_heatmaps(batch)
    centred = [
        maps.flatten(1) - maps.mean(dim=axes_from(1, maps))[:, None] for maps in (own, rerun)
    ]
    correlation = torch.cosine_similarity(centred[0], centred[1], eps=1e-30).abs().clamp(max=1)
    return torch.where(is_constant(own), 1, correlation)


def _own_heatmaps(batch: MetricBatch) -> Tensor:
    # Ranks would make two sparse maps alike, through the order that their ties share.
    return heatmap(batch.raw) if batch.ranked else batch.maps


def _rerun_heatmaps(raw: Tensor) -> Tensor:
    """A map with no positive part still has a shape, and a change of sign alone must not pass."""
    has_positive_part = raw.amax(dim=axes_from(1, raw), keepdim=True) > 0
    return heatmap(torch.where(has_positive_part, raw, -raw))


class ClassSensitivity(Metric):
    """The absolute correlation with the map for the strongest rival class.

    The value is 1 for an explainer that ignores the class, and for a constant map. It is 0 where
    only the rival's map is constant, since the explainer has then told the classes apart.
    """

    summary = "How alike the maps for two rival classes are, where 1 means the class is ignored."
    higher_is_better = False
    spatial_axes = ANY_AXES
    sanity_limit = _SANITY_LIMIT
    requires = {"explainer"}
    revision = 2

    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor:
        rivals = strongest_rival(batch.scores, batch.targets)
        return likeness(batch, _rerun_heatmaps(batch.explain(targets=rivals).raw))


class ModelSensitivity(Metric):
    """The absolute correlation with the map from randomised weights (Adebayo et al. 2018).

    Every parameter is drawn anew, from a normal with its own tensor's mean and deviation.
    Batch norms get statistics that suit the new weights, and a layer that blows up is scaled back.
    The value is 1 for an explainer that ignores the weights, and for a constant map.

    An explainer with noise of its own gets less, whether or not it looks at the model. So the curve
    starts with the correlation for the unchanged weights, and a report judges the checks by that.

    Paper: <https://arxiv.org/abs/1810.03292>

    Raises:
        NotApplicable: an image's map is constant under each of eight random networks, though not
            under the trained one.
    """

    summary = "How alike the map stays when the weights are scrambled, where 1 means the model is ignored."
    higher_is_better = False
    spatial_axes = ANY_AXES
    sanity_limit = _SANITY_LIMIT
    requires = {"explainer"}
    curve_axes = ("weights (0 trained, 1 randomised)", "correlation")
    revision = 3

    def measure(self, model: Architecture, batch: MetricBatch) -> Measurement:
        values = likeness(batch, _heatmaps_under_random_weights(model, batch))
        repeats = likeness(batch, _rerun_heatmaps(batch.explain().raw))
        return Measurement(values, torch.stack([repeats, values], dim=1))


def _heatmaps_under_random_weights(model: Architecture, batch: MetricBatch) -> Tensor:
    """A dead or saturated network gives constant maps whatever the explainer, so it is redrawn."""
    generator = torch.Generator().manual_seed(batch.seed)
    maps = torch.zeros_like(batch.raw)
    wanted = ~is_constant(_own_heatmaps(batch))
    for draw in range(_DRAWS):
        if not wanted.any():
            break
        network = randomised(model, generator, centred=draw > 0)
        raw = batch.explain(
            model=network, images=batch.images[wanted], targets=batch.targets[wanted]
        ).raw
        maps[wanted] = _rerun_heatmaps(raw)
        wanted &= is_constant(maps)
    if wanted.any():
        raise NotApplicable(
            f"an image's map is constant under each of {_DRAWS} draws of random weights, so there "
            "is nothing to compare the trained model's map with"
        )
    return maps
