"""The readings of "confidence" and "heatmap" under which metrics are taken."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from capsx.core import Architecture, Explanation, MetricBatch, Trace, axes_from
from capsx.core.errors import unknown_name
from capsx.core.heatmaps import heatmap


class SoftmaxScores(Architecture):
    """A model with a softmax over its class scores, if they compete. In all else it is `inner`."""

    def __init__(self, inner: Architecture) -> None:
        # Architecture's constructor would give it classes and a baseline of its own.
        nn.Module.__init__(self)
        self.inner, self.task = inner, inner.task
        self.training, self.provides = inner.training, inner.capabilities

    def forward(self, images: Tensor) -> Tensor:
        return self.task.among_rivals(self.inner(images))

    def trace(self, images: Tensor, frozen: bool = False, *, routing: bool = False) -> Trace:
        asked = {name: True for name, value in [("frozen", frozen), ("routing", routing)] if value}
        trace = self.inner.trace(images, **asked)
        return replace(trace, scores=self.task.among_rivals(trace.scores))

    def scores_without_routing(self, images: Tensor) -> Tensor:
        return self.task.among_rivals(self.inner.scores_without_routing(images))

    def decode(self, capsules: Tensor, *classes: Tensor) -> Tensor:
        return self.inner.decode(capsules, *classes)

    def loss(self, trace: Trace, images: Tensor, labels: Tensor, progress: float) -> Tensor:
        return self.inner.loss(trace, images, labels, progress)

    def why_not(self, capability: str) -> str:
        return self.inner.why_not(capability)

    @property
    def name(self) -> str:
        return self.inner.name

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "inner":
                raise
            return getattr(self.inner, name)


def _over_peak(raw: Tensor) -> Tensor:
    peak = raw.amax(dim=axes_from(1, raw), keepdim=True)
    return raw.relu() / torch.where(peak > 0, peak, 1)


def _with_ranked_maps(batch: MetricBatch) -> MetricBatch:
    """The batch with ranks for maps, and so for the maps of any rerun that a metric asks for."""

    def explain(*arguments: Any, **keywords: Any) -> Explanation:
        rerun = batch.explain(*arguments, **keywords)
        # A rerun breaks ties as the batch did, unless it is of another number of images.
        same_size = len(rerun.images) == len(batch.images)
        source = batch if same_size else replace(batch, images=rerun.images)
        return replace(rerun, maps=_even_ranks(rerun.raw, source))

    return replace(batch, maps=_even_ranks(batch.raw, batch), explain=explain, ranked=True)


def _even_ranks(raw: Tensor, batch: MetricBatch) -> Tensor:
    """Ranks spread evenly from 0, for the lowest pixel, to 1."""
    # A copy has fresh generators, which leaves a metric the noise that it has in other protocols.
    ranks = replace(batch).ranks(raw)
    return 1 - ranks.to(raw.dtype) / max(raw[0].numel() - 1, 1)


@dataclass(frozen=True)
class Protocol:
    scorer: Callable[[Architecture], Architecture]  #: gives the model that metrics see
    scale: Callable[[Tensor], Tensor]  #: takes raw maps to [0, 1]
    description: str
    #: Has the last word on the batch that a metric is handed.
    prepare: Callable[[MetricBatch], MetricBatch] = lambda batch: batch


PROTOCOLS = {
    "default": Protocol(
        lambda model: model, heatmap, "the model's own score; maps are min-max scaled"
    ),
    "paper": Protocol(
        SoftmaxScores,
        _over_peak,
        "a softmax over the class scores, if they compete; maps are divided by their peak",
    ),
    "ranked": Protocol(
        lambda model: model,
        heatmap,
        "the model's own score; maps become their pixels' ranks, and images fade to the baseline "
        "colour",
        _with_ranked_maps,
    ),
}


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise unknown_name("protocol", name, PROTOCOLS)
    return PROTOCOLS[name]
