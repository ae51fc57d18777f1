"""Captum's gradient methods."""

from typing import Any

from captum import attr

from capsx.core import Batch
from capsx.toolkit import CaptumExplainer, in_range


class Saliency(CaptumExplainer):
    """The size of the score's gradient at each pixel (Simonyan et al. 2014), by Captum.

    `|∂y / ∂x|`.
    Example: `capsx.explain(model, x, "saliency")`.
    """

    method = attr.Saliency


class InputXGradient(CaptumExplainer):
    """The image times the score's gradient (Shrikumar et al. 2016), by Captum.

    `x · ∂y / ∂x`.
    Example: `capsx.explain(model, x, "input-x-gradient")`.
    """

    method = attr.InputXGradient


class IntegratedGradients(CaptumExplainer):
    """The gradient summed from the baseline to the image (Sundararajan et al. 2017), by Captum.

    `(x − b) · ∫ ∂y / ∂x (b + t (x − b)) dt`, for t from 0 to 1.
    Example: `capsx.explain(model, x, "integrated-gradients")`.

    Args:
        steps: points on that path.
    """

    method = attr.IntegratedGradients

    def __init__(self, steps: int = 16, **options: Any) -> None:
        super().__init__(**options)
        self.steps = in_range("steps", steps, 2, 10_000)

    def settings(self, batch: Batch) -> dict[str, Any]:
        return {
            "baselines": batch.baseline.expand_as(batch.images),
            "n_steps": self.steps,
            "internal_batch_size": batch.batch_size,
        }
