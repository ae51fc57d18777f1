"""Captum's methods that hide parts of the image."""

import math
from typing import Any

from captum import attr
from captum._utils.models.linear_model import SkLearnRidge

from capsx.core import Architecture, Batch
from capsx.toolkit import CaptumExplainer, in_range, superpixels


class Occlusion(CaptumExplainer):
    """The score lost under a sliding square of baseline colour (Zeiler and Fergus 2014), by Captum.

    A pixel's value is the mean of `y(x) − y(x with the square hidden)` over the squares that cover
    it, where x is the image and y the target's score.

    Paper: <https://arxiv.org/abs/1311.2901>

    Args:
        window: its side; by default a seventh of the image's.
        stride: by default half the window.

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> images = torch.rand(2, 1, 28, 28)
        >>> capsx.explain(model, images, "occlusion", window=7).maps.shape
        torch.Size([2, 28, 28])
    """

    method = attr.Occlusion

    def __init__(
        self, window: int | None = None, stride: int | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.window = None if window is None else in_range("window", window, 1)
        self.stride = None if stride is None else in_range("stride", stride, 1)

    def settings(self, batch: Batch) -> dict[str, Any]:
        count, channels, *size = batch.images.shape
        default_window = max(round(min(size) / 7), self.stride or 1)
        window = min(self.window or default_window, *size)
        stride = min(window, self.stride or max(1, window // 2))
        # Captum allocates for as many as it is told, even if there are fewer windows.
        windows = math.prod(math.ceil((side - window) / stride) + 1 for side in size)
        return {
            "sliding_window_shapes": (channels, window, window),
            "strides": (channels, stride, stride),
            "baselines": batch.baseline.expand_as(batch.images),
            "perturbations_per_eval": min(windows, max(1, batch.batch_size // count)),
        }


class Lime(CaptumExplainer):
    """A linear model of the score as superpixels are hidden (Ribeiro et al. 2016), by Captum.

    A pixel's value is its superpixel's coefficient. The model is fitted by ridge regression, since
    Captum's default Lasso often returns all zeros.

    Paper: <https://arxiv.org/abs/1602.04938>

    Args:
        samples: altered images for each map.
        segments: about how many superpixels.

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> images = torch.rand(2, 1, 28, 28)
        >>> capsx.explain(model, images, "lime", samples=32).maps.shape
        torch.Size([2, 28, 28])
    """

    random = True

    def __init__(self, samples: int = 256, segments: int = 36, **options: Any) -> None:
        super().__init__(**options)
        self.samples = in_range("samples", samples, 2, 1_000_000)
        self.segments = in_range("segments", segments, 2, 10_000)

    def make(self, model: Architecture) -> Any:
        return attr.Lime(model, interpretable_model=SkLearnRidge(alpha=1.0))

    def settings(self, batch: Batch) -> dict[str, Any]:
        return {
            "baselines": batch.baseline.expand_as(batch.images),
            "feature_mask": superpixels(batch.images[0], self.segments)[None, None],
            "n_samples": self.samples,
            "perturbations_per_eval": batch.batch_size,
        }
