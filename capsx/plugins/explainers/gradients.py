"""Methods that read the gradient at the image's pixels."""

from typing import Any

import torch
from captum import attr
from numpy.polynomial.legendre import leggauss
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Batch
from capsx.toolkit import CaptumExplainer, blur, in_range, pick_scores, tracked


class Saliency(CaptumExplainer):
    """The size of the score's gradient at each pixel (Simonyan et al. 2014), by Captum.

    The map is `|∂y / ∂x|`, summed over channels, where x is the image and y the target's score.

    Paper: <https://arxiv.org/abs/1312.6034>
    """

    method = attr.Saliency
    spatial_axes = ANY_AXES


class InputXGradient(CaptumExplainer):
    """The image times the score's gradient (Shrikumar et al. 2016), by Captum.

    The map is `x · ∂y / ∂x`, summed over channels, where x is the image and y the target's score.

    Paper: <https://arxiv.org/abs/1605.01713>
    """

    method = attr.InputXGradient
    spatial_axes = ANY_AXES


class IntegratedGradients(CaptumExplainer):
    """The gradient summed from the baseline to the image (Sundararajan et al. 2017).

    The map is `(x − b) · ∫ ∂y / ∂x (b + t (x − b)) dt` for t from 0 to 1, summed over channels,
    where x is the image, b the baseline colour and y the target's score. The integral is taken by
    Gauss-Legendre quadrature, as Captum takes it.

    Paper: <https://arxiv.org/abs/1703.01365>

    Args:
        steps: points on that path.
        sigma: blur the map by so many pixels, as `vote-map` does.
    """

    method = attr.IntegratedGradients
    spatial_axes = ANY_AXES

    def __init__(self, steps: int = 16, sigma: float = 0.0) -> None:
        super().__init__(sigma)
        self.steps = in_range("steps", steps, 2, 10_000)

    def settings(self, batch: Batch) -> dict[str, Any]:
        return {
            "baselines": batch.baseline.expand_as(batch.images),
            "n_steps": self.steps,
            "internal_batch_size": batch.batch_size,
        }

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        if not self.calls_captum_as(IntegratedGradients):
            return super().attribute(model, batch)
        change = batch.images.detach() - batch.baseline
        # Plain numbers need no upload, which Captum's tensors of them do at every pass.
        nodes, weights = leggauss(self.steps)
        points = list(zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist(), strict=True))
        points_a_pass = max(1, batch.batch_size // len(change))
        integral = torch.zeros_like(change)
        for start in tracked(range(0, self.steps, points_a_pass), "Following the path"):
            part = points[start : start + points_a_pass]
            path = torch.cat([batch.baseline + t * change for t, _ in part]).requires_grad_()
            scores = pick_scores(model(path), batch.targets.repeat(len(part)))
            (gradients,) = torch.autograd.grad(scores.sum(), path)
            for (_, weight), gradient in zip(part, gradients.split(len(change)), strict=True):
                integral += weight * gradient
        return blur((change * integral).sum(dim=1), self.sigma)
