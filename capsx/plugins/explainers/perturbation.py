"""Methods that hide parts of the image."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from captum import attr
from captum._utils.models.linear_model import SkLearnRidge
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Batch
from capsx.toolkit import CaptumExplainer, blur, in_range, superpixels

_WINDOWS_IN_AN_INPUT = 49


class Occlusion(CaptumExplainer):
    """The score lost under a sliding square of baseline colour (Zeiler and Fergus 2014), by Captum.

    A pixel's value is the mean of `y(x) − y(x with the square hidden)` over the squares that cover
    it, where x is the image and y the target's score.

    Paper: <https://arxiv.org/abs/1311.2901>

    Args:
        window: its side; by default a seventh of the image's. In a signal or a volume it is by
            default as large a share of the whole, a 49th.
        stride: by default half the window.
    """

    method = attr.Occlusion
    spatial_axes = ANY_AXES
    costly = True

    def __init__(
        self, window: int | None = None, stride: int | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.window = None if window is None else in_range("window", window, 1)
        self.stride = None if stride is None else in_range("stride", stride, 1)

    def settings(self, batch: Batch) -> dict[str, Any]:
        count, channels, *size = batch.images.shape
        # An image's window is square. A volume's follows its sides, of which one may be very short.
        sides = [min(size)] * 2 if len(size) == 2 else size
        across = _WINDOWS_IN_AN_INPUT ** (1 / len(size))
        window = [
            min(self.window or max(round(side / across), self.stride or 1), side) for side in sides
        ]
        strides = [min(side, self.stride or max(1, side // 2)) for side in window]
        # Captum allocates for as many as it is told, even if there are fewer windows.
        windows = math.prod(
            math.ceil((side - hidden) / stride) + 1
            for side, hidden, stride in zip(size, window, strides, strict=True)
        )
        return {
            "sliding_window_shapes": (channels, *window),
            "strides": (channels, *strides),
            "baselines": batch.baseline.expand_as(batch.images),
            "perturbations_per_eval": min(windows, max(1, batch.batch_size // count)),
        }


class Lime(CaptumExplainer):
    """A linear model of the score as superpixels are hidden (Ribeiro et al. 2016).

    The first sample is the image itself, and the others hide each superpixel half the time. A sample
    weighs `exp(−d² / 2w²)`, as in the authors' code, where d is the cosine distance between its
    binary vector and the image's. A pixel's value is its superpixel's coefficient in a ridge
    regression.

    Paper: <https://arxiv.org/abs/1602.04938>

    Args:
        samples: altered images for each map.
        segments: about how many superpixels.
        sigma: blur the map by so many pixels, as `vote-map` does.
        kernel_width: w.
    """

    revision = 2
    random = True
    costly = True

    def __init__(
        self, samples: int = 256, segments: int = 36, sigma: float = 0.0, kernel_width: float = 0.25
    ) -> None:
        super().__init__(sigma)
        self.samples = in_range("samples", samples, 2, 1_000_000)
        self.segments = in_range("segments", segments, 2, 10_000)
        # Any narrower, and only the image itself would have weight.
        self.kernel_width = in_range("kernel_width", kernel_width, 0.1, 1000.0)

    def make(self, model: Architecture) -> Any:
        def similarity(_image: Tensor, _sample: Tensor, kept: Tensor, **_: Any) -> Tensor:
            return self._weights(kept.float())

        def samples(image: Tensor, num_interp_features: int, **_: Any) -> Iterator[Tensor]:
            """The very samples that `attribute` draws: the image itself, then random halves."""
            for index in itertools.count():
                kept = (torch.rand(1, num_interp_features) < 0.5) | (index == 0)
                yield kept.long().to(image.device)

        return attr.Lime(model, SkLearnRidge(alpha=1.0), similarity, samples)

    def settings(self, batch: Batch) -> dict[str, Any]:
        return {
            "baselines": batch.baseline.expand_as(batch.images),
            "feature_mask": superpixels(batch.images[0], self.segments)[None, None],
            "n_samples": self.samples,
            "perturbations_per_eval": batch.batch_size,
        }

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        if not self.calls_captum_as(Lime):
            return super().attribute(model, batch)
        # Captum would make the host wait for a device three times a sample.
        maps = []
        for index, image in enumerate(batch.images.cpu()):
            regions = superpixels(image, self.segments)
            shape = (self.samples, int(regions.max()) + 1)
            kept = torch.rand(shape, generator=batch.generators[index]) < 0.5
            kept[0] = True
            scores = _scores_of_samples(model, batch.only(index), regions, kept)
            maps.append(self._coefficients(kept, scores)[regions])
        return blur(torch.stack(maps).to(batch.images), self.sigma)

    def _weights(self, vectors: Tensor) -> Tensor:
        distances = 1 - vectors.mean(dim=1).sqrt()  # the cosine distance from a vector of ones
        return (-(distances**2) / (2 * self.kernel_width**2)).exp()

    def _coefficients(self, kept: Tensor, scores: Tensor) -> Tensor:
        from sklearn.linear_model import Ridge  # slow to import

        vectors = kept.double()
        weights = self._weights(vectors)
        fitted = Ridge(alpha=1.0).fit(vectors.numpy(), scores.double().numpy(), weights.numpy())
        return torch.from_numpy(fitted.coef_).float()


def _scores_of_samples(model: Architecture, one: Batch, regions: Tensor, kept: Tensor) -> Tensor:
    """The target's score for each row of `kept`. All go to the device, and come back, at once."""
    regions, kept = regions.to(one.images.device), kept.to(one.images.device)

    def samples(part: slice) -> Tensor:
        return torch.where(kept[part][:, None, regions], one.images, one.baseline)[None]

    return one.sweep(model, len(kept), samples)[0].cpu()
