"""vote-map."""

from typing import Literal

import torch
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Attribution, Batch, Explainer, NotApplicable, Trace
from capsx.toolkit import (
    blur,
    checked_level,
    checked_sigma,
    class_index,
    in_range,
    pick_scores,
    strongest_rival,
    vote_sum_of,
)


class VoteMap(Explainer):
    """Each pixel's share of the class's votes, with the routing held as it was. Our own method.

    With couplings and squash gains held, `dr` is piecewise linear, and a capsule's length is a sum
    of one term per pixel and the biases' terms. The map is `gradient × (image − baseline)`, summed
    over channels and blurred.

    Where the score is not a sum of votes, holding does harm. Nothing is then held, and the gradient
    is the mean of those at a quarter and at three quarters of the way from the baseline to the
    image, which is integrated gradients in two steps. The result's `details` give the `form`
    (`held` or `two-step`), whether it is `exact`, and the `reason`.

    Args:
        against: a class whose terms are subtracted, `rival` for the strongest other one, or `others`
            for the mean of all the others.
        sigma: of the blur, in pixels. By default 1, or a 256th of a signal's length if that is more.
        baseline: `model` (its training data's mean colour) or a level, which for images is a grey.
        steps: where nothing is held, at how many points on the way the gradient is taken.

    Raises:
        NotApplicable: the model's scores have no gradient.
        CapsxError: `against` is not one of the model's classes.
    """

    revision = 2
    spatial_axes = ANY_AXES

    def __init__(
        self,
        against: int | str | None = None,
        sigma: float | None = None,
        baseline: Literal["model"] | float = "model",
        steps: int = 2,
    ) -> None:
        self.steps = in_range("steps", steps, 1, 1000)
        self.against, self.sigma = against, None if sigma is None else checked_sigma(sigma)
        self.baseline = None if baseline == "model" else checked_level(baseline)
        self.signed = against is not None

    def first_pass(self, model: Architecture, images: Tensor) -> Trace | None:
        return model.trace(images, frozen=True) if vote_sum_of(model).held else None

    def attribute(self, model: Architecture, batch: Batch) -> Attribution:
        vote_sum = vote_sum_of(model)
        baseline: Tensor | float = batch.baseline
        if self.baseline is not None:
            baseline = checked_level(self.baseline, model.num_axes)
        change = batch.images.detach() - baseline
        if vote_sum.held:
            assert batch.trace
            gradient = self._gradient(model, batch, batch.trace.scores, batch.images)
        else:
            gradient = torch.zeros_like(change)
            for step in range(self.steps):
                point = (baseline + (step + 0.5) / self.steps * change).requires_grad_()
                gradient += self._gradient(model, batch, model(point), point) / self.steps
        raw = blur((gradient * change).sum(dim=1), self.sigma)
        details = vote_sum.details
        if not vote_sum.held and self.steps != 2:
            details["form"] = f"{self.steps}-step"
        return Attribution(raw, details=details)

    def _gradient(
        self, model: Architecture, batch: Batch, scores: Tensor, images: Tensor
    ) -> Tensor:
        explained = explained_scores(model, batch, scores, self.against)
        gradient = None
        if explained.requires_grad:
            (gradient,) = torch.autograd.grad(explained.sum(), images, allow_unused=True)
        if gradient is None:
            raise NotApplicable(
                "vote-map is not applicable: the model's scores have no gradient for the image. "
                "The method occlusion needs none."
            )
        return gradient


def explained_scores(
    model: Architecture, batch: Batch, scores: Tensor, against: int | str | None
) -> Tensor:
    """From (B, J) scores, each target's, less that of `against` if it is given."""
    explained = pick_scores(scores, batch.targets)
    if against is None:
        return explained
    if against == "rival" and "rival" not in model.classes:
        return explained - pick_scores(scores, strongest_rival(batch.scores, batch.targets))
    if against == "others" and "others" not in model.classes:
        return explained - (scores.sum(dim=1) - explained) / (scores.shape[1] - 1)
    return explained - scores[:, class_index(against, model.classes)]
