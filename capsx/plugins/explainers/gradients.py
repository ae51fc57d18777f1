"""Captum's gradient methods."""

from typing import Any

from captum import attr

from capsx.core import Batch
from capsx.toolkit import CaptumExplainer, in_range


class Saliency(CaptumExplainer):
    """The size of the score's gradient at each pixel (Simonyan et al. 2014), by Captum.

    The map is `|∂y / ∂x|`, summed over channels, where x is the image and y the target's score.

    Paper: <https://arxiv.org/abs/1312.6034>

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> images = torch.rand(2, 1, 28, 28)
        >>> capsx.explain(model, images, "saliency").maps.shape
        torch.Size([2, 28, 28])
    """

    method = attr.Saliency


class InputXGradient(CaptumExplainer):
    """The image times the score's gradient (Shrikumar et al. 2016), by Captum.

    The map is `x · ∂y / ∂x`, summed over channels, where x is the image and y the target's score.

    Paper: <https://arxiv.org/abs/1605.01713>

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> images = torch.rand(2, 1, 28, 28)
        >>> capsx.explain(model, images, "input-x-gradient").maps.shape
        torch.Size([2, 28, 28])
    """

    method = attr.InputXGradient


class IntegratedGradients(CaptumExplainer):
    """The gradient summed from the baseline to the image (Sundararajan et al. 2017), by Captum.

    The map is `(x − b) · ∫ ∂y / ∂x (b + t (x − b)) dt` for t from 0 to 1, summed over channels,
    where x is the image, b the baseline colour and y the target's score.

    Paper: <https://arxiv.org/abs/1703.01365>

    Args:
        steps: points on that path.

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> images = torch.rand(2, 1, 28, 28)
        >>> capsx.explain(model, images, "integrated-gradients", steps=8).maps.shape
        torch.Size([2, 28, 28])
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
