"""vote-map."""

from typing import Literal

import torch
from torch import Tensor

from capsx.core import (
    ANY_AXES,
    Architecture,
    Attribution,
    Batch,
    CapsxError,
    Explainer,
    Frequency,
    NotApplicable,
    TimeFrequency,
    Trace,
)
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

    For signals and volumes, exact terms come with `extras["bias_share"]`: the share of the score
    that they leave over, which is that of the biases and of the baseline.

    Args:
        against: a class whose terms are subtracted, `rival` for the strongest other one, or `others`
            for the mean of all the others.
        sigma: of the blur, in pixels. By default 1, or a 256th of a signal's length if that is more.
            In `frequency` and `time-frequency` it is in cells of the map, and by default 0.
        baseline: `model` (its training data's mean colour) or a level, which for images is a grey.
        steps: where nothing is held, at how many points on the way the gradient is taken.
        domain: for signals, `frequency` gives (B, bins) terms and `time-frequency` gives
            (B, bins, frames). They have the same sum as those in `time`.
        frame: for `time-frequency`, the samples in a frame, a multiple of 4. By default 64, or
            fewer for a signal of under 256. Frames start a quarter of that apart.

    Raises:
        NotApplicable: the model's scores have no gradient, or the `domain` is for signals.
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
        domain: Literal["time", "frequency", "time-frequency"] = "time",
        frame: int | None = None,
    ) -> None:
        self.steps = in_range("steps", steps, 1, 1000)
        self.against, self.sigma = against, None if sigma is None else checked_sigma(sigma)
        self.baseline = None if baseline == "model" else checked_level(baseline)
        self.signed = against is not None
        if frame is not None and domain != "time-frequency":
            raise CapsxError("vote-map's frame goes with domain=time-frequency.")
        if domain != "time":
            self.map_domain = Frequency() if domain == "frequency" else TimeFrequency(frame)
            self.spatial_axes, self.sigma = frozenset({1}), self.sigma or 0.0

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
        terms, extras = self.map_domain.terms(gradient, change), {}
        if vote_sum.exact and model.num_axes != 2:
            explained = explained_scores(model, batch, batch.scores, self.against)
            left_over = explained - terms.flatten(1).sum(dim=1)
            extras["bias_share"] = torch.where(explained == 0, 0, left_over / explained)
        details = vote_sum.details
        if not vote_sum.held and self.steps != 2:
            details["form"] = f"{self.steps}-step"
        return Attribution(self._blurred(terms), extras=extras, details=details)

    def _blurred(self, terms: Tensor) -> Tensor:
        if not isinstance(self.map_domain, TimeFrequency):
            return blur(terms, self.sigma)
        for _ in ("frames", "bins"):  # each as a signal, whose blur keeps the sum
            terms = blur(terms.flatten(0, 1), self.sigma).reshape(terms.shape).mT
        return terms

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
