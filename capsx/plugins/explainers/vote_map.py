"""vote-map."""

from typing import Literal

import torch
from torch import Tensor

from capsx.core import Architecture, Batch, Explainer, Trace
from capsx.toolkit import blur, checked_sigma, class_index, in_range, pick_scores, strongest_rival


class VoteMap(Explainer):
    """Each pixel's share of the class's votes, with the routing held as it was. Our own method.

    With couplings and squash gains held, `dr` is piecewise linear, and a capsule's length is a sum
    of one term per pixel and the biases' terms. The map is `gradient × (image − baseline)`, summed
    over channels and blurred.

    Args:
        against: a class, or `rival` for the strongest other one, whose terms are subtracted.
        sigma: of the blur, in pixels.
        baseline: `model` (its training data's mean colour) or a grey level.

    Raises:
        NotApplicable: the model cannot hold its routing.
        CapsxError: `against` is not one of the model's classes.

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> images = torch.rand(2, 1, 28, 28)
        >>> capsx.explain(model, images, "vote-map", target=3, against=8).maps.shape
        torch.Size([2, 28, 28])
    """

    requires = {"frozen"}

    def __init__(
        self,
        against: int | str | None = None,
        sigma: float = 1.0,
        baseline: Literal["model"] | float = "model",
    ) -> None:
        self.against, self.sigma = against, checked_sigma(sigma)
        self.baseline = None if baseline == "model" else in_range("baseline", baseline, 0.0, 1.0)
        self.signed = against is not None

    def first_pass(self, model: Architecture, images: Tensor) -> Trace:
        return model.trace(images, frozen=True)

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        assert batch.trace
        scores = batch.trace.scores
        explained = pick_scores(scores, batch.targets)
        if self.against == "rival" and "rival" not in model.classes:
            explained = explained - pick_scores(
                scores, strongest_rival(batch.scores, batch.targets)
            )
        elif self.against is not None:
            explained = explained - scores[:, class_index(self.against, model.classes)]
        (gradient,) = torch.autograd.grad(explained.sum(), batch.images)
        baseline = batch.baseline if self.baseline is None else self.baseline
        terms = gradient * (batch.images.detach() - baseline)
        return blur(terms.sum(dim=1), self.sigma)
