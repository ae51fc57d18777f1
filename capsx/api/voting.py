"""Which primary capsules voted for a class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from capsx.api.explaining import batch_fields
from capsx.api.plugin_calls import BATCH_SIZE, parts, require
from capsx.core import Architecture, Batch, Explainer, Trace
from capsx.core.batch import pick
from capsx.data.inputs import as_images, as_targets
from capsx.runtime.modes import check_model, evaluating

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False, eq=False)
class Voters:
    """What `capsx.voters` returns."""

    #: (B, K, H, W): each primary capsule's term in the score. In `dr` they add up to it.
    terms: Tensor
    targets: Tensor
    scores: Tensor
    images: Tensor
    classes: Sequence[str]

    def plot(self, index: int = 0) -> "Figure":
        """One image, beside a grid of terms for each capsule type."""
        from capsx.report.heatmaps import voters_figure

        name, score = self.classes[int(self.targets[index])], float(self.scores[index])
        return voters_figure(self.images[index], self.terms[index], name, score)


class _Terms(Explainer):
    """An explainer in all but its result, which is on the capsules' grid."""

    requires = {"capsule-layers", "frozen"}

    def first_pass(self, model: Architecture, images: Tensor) -> Trace:
        return model.trace(images, frozen=True)

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        assert batch.trace
        primary = next(iter(batch.trace.layers.values()))
        (gradient,) = torch.autograd.grad(pick(batch.trace.scores, batch.targets).sum(), primary)
        return (primary * gradient).sum(dim=1).detach()


def voters(model: Architecture, images: Any, target: Any = None) -> Voters:
    """Each primary capsule's vote for the target, with the routing held as in `vote-map`."""
    method, found = _Terms(), []
    require("voters", method, check_model(model), set())
    with evaluating(model) as ready:
        images = as_images(images, ready)
        targets = as_targets(target, len(images), ready.classes)
        for part in parts(len(images), BATCH_SIZE):
            chosen = None if targets is None else targets[part]
            batch = Batch(**batch_fields(ready, images[part], chosen, 0, BATCH_SIZE, method))
            found.append((method.attribute(ready, batch), batch.targets, batch.target_scores))
    terms, chosen, scores = (
        torch.cat(pieces).to(images.device) for pieces in zip(*found, strict=True)
    )
    return Voters(terms, chosen, scores, images, list(model.classes))
