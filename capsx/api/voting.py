"""Which primary capsules voted for a class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from capsx.api.explaining import batch_fields
from capsx.api.plugin_calls import BATCH_SIZE, parts
from capsx.core import Architecture, NotApplicable
from capsx.core.calling import check_model, evaluating
from capsx.core.capsules import pick
from capsx.core.inputs import as_images, as_targets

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

        return voters_figure(self, index)


def voters(model: Architecture, images: Any, target: Any = None) -> Voters:
    """Each primary capsule's vote for the target, with the routing held as in `vote-map`."""
    for need in sorted({"capsule-layers", "frozen"} - check_model(model).capabilities):
        raise NotApplicable(f"voters is not applicable: {model.why_not(need)}.")
    found = []
    with evaluating(model) as ready:
        images = as_images(images, ready)
        targets = as_targets(target, len(images), ready.classes)
        for part in parts(len(images), BATCH_SIZE):
            batch = batch_fields(
                ready, images[part], None if targets is None else targets[part], 0, BATCH_SIZE
            )
            trace = ready.trace(batch["images"].requires_grad_(), frozen=True)
            primary, scores = (
                next(iter(trace.layers.values())),
                pick(trace.scores, batch["targets"]),
            )
            (gradient,) = torch.autograd.grad(scores.sum(), primary)
            found.append(
                ((primary * gradient).sum(dim=1).detach(), batch["targets"], scores.detach())
            )
    terms, chosen, scores = (
        torch.cat(pieces).to(images.device) for pieces in zip(*found, strict=True)
    )
    return Voters(terms, chosen, scores, images, list(model.classes))
