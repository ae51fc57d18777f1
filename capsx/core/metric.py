"""The Metric interface, and the batch that a metric is handed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from capsx.core.architecture import Architecture
from capsx.core.batch import Batch
from capsx.core.explanation import Explanation


def pixel_ranks(maps: Tensor, shuffles: Tensor) -> Tensor:
    """Each pixel's place, 0 for the highest value. Ties follow `shuffles`, a permutation for each map."""
    order = maps.flatten(1).gather(1, shuffles).argsort(dim=1, descending=True, stable=True)
    places = torch.arange(order.shape[1], device=order.device).expand_as(order)
    ranks = torch.empty_like(order).scatter_(1, shuffles.gather(1, order), places)
    return ranks.reshape(maps.shape)


@dataclass(kw_only=True)
class MetricBatch(Batch):
    """A batch with the maps to be judged. `scores` and `maps` follow the protocol."""

    maps: Tensor  #: (B, *S) in [0, 1]
    raw: Tensor  #: (B, *S), signed
    masks: Tensor | None  #: (B, *S) bool, the true evidence, where it is known
    #: `explain(model=, targets=, images=)` runs the same explainer again, with the same seed.
    explain: Callable[..., Explanation]
    #: True under the protocol `ranked`, where `maps` hold ranks and images fade to the baseline.
    ranked: bool = False

    def only(self, index: int) -> Self:
        """A batch of one of the images, with its own map and mask."""
        row = slice(index, index + 1)
        one = super().only(index)

        def explain_one(
            model: Architecture | None = None,
            targets: Tensor = one.targets,
            images: Tensor = one.images,
        ) -> Explanation:
            return self.explain(model=model, targets=targets, images=images)

        masks = None if self.masks is None else self.masks[row]
        return replace(
            one, maps=self.maps[row], raw=self.raw[row], masks=masks, explain=explain_one
        )

    def masked_images(self) -> Tensor:
        """The images, kept where `maps` are 1 and faded where they are 0, as the protocol says."""
        kept = self.maps[:, None]
        if self.ranked:
            return self.images * kept + self.baseline * (1 - kept)
        return self.faded(kept)[:, 0]

    def ranks(self, values: Tensor) -> Tensor:
        """Each pixel's place in (B, *S) `values`, 0 for the highest, with ties broken by seed."""
        pixels = values[0].numel()
        shuffles = [torch.randperm(pixels, generator=generator) for generator in self.generators]
        return pixel_ranks(values, torch.stack(shuffles).to(values.device))


@dataclass
class Measurement:
    """A value per image, with the curve that it sums up."""

    values: Tensor  #: (B,)
    curves: Tensor | None = None  #: (B, points)


class Metric(ABC):
    """Judges heatmaps. Options are the constructor's keyword arguments.

    Examples:
        >>> import capsx
        >>> class Peak(Metric):
        ...     def measure(self, model, batch):
        ...         return batch.maps.amax(dim=(1, 2))
        >>> capsx.testing.check_metric(Peak)
    """

    #: One plain sentence for a newcomer, shown wherever the metric appears in a report.
    summary = ""
    #: None for a descriptive figure.
    higher_is_better: bool | None = None
    #: Capabilities of the model; "masks" for true masks; "explainer" for `batch.explain`.
    requires: frozenset[str] | set[str] = frozenset()
    #: The numbers of spatial axes that it takes: 1 for signals, 2 for images, 3 for volumes.
    spatial_axes: frozenset[int] | set[int] = frozenset({2})
    #: Labels for the horizontal and vertical axes of its curves.
    curve_axes = ("step", "value")
    #: The name of a metric without which this one misleads. A report shows the two side by side.
    read_beside: str | None = None
    #: If True, an image whose mask is empty or missing gets NaN, whatever `measure` gave for it.
    #: A benchmark leaves such images out of its means, and counts them.
    skips_empty_masks = False
    #: True if it reruns the explainer many times. A benchmark pairs it with a costly explainer
    #: only when asked to.
    costly = False
    #: True if a report's conclusion rests on it.
    decides = False
    #: For a sanity check, the mean above which an explainer fails it. A recommendation needs a pass.
    sanity_limit: float | None = None
    #: Raise this whenever its results change, so that a benchmark redoes its stored work.
    revision = 1

    @abstractmethod
    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor | Measurement:
        """Return (B,). The model is in eval mode and gives the protocol's scores; no gradients."""
