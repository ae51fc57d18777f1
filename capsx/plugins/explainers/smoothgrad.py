"""SmoothGrad."""

from typing import Any

from captum import attr
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Batch, Explainer, axes_from
from capsx.plugins.explainers.noise import Samples
from capsx.toolkit import blur, checked_sigma, in_range


class SmoothGrad(Explainer):
    """Saliency averaged over noisy copies of the image (Smilkov et al. 2017), by Captum.

    The map is the mean of `|∂y / ∂x (x + ε)|`, summed over channels, where x is the image, y the
    target's score and ε Gaussian noise. The noisy copies are not clipped to [0, 1].

    Paper: <https://arxiv.org/abs/1706.03825>

    Args:
        samples: noisy copies for each map.
        noise: the deviation of ε, as a share of the image's range of values.
        sigma: blur the map by so many pixels, as `vote-map` does.
    """

    spatial_axes = ANY_AXES

    def __init__(self, samples: int = 32, noise: float = 0.15, sigma: float = 0.0) -> None:
        self.samples = in_range("samples", samples, 1, 10_000)
        self.noise = in_range("noise", noise, 0.0, 10.0)
        self.sigma = checked_sigma(sigma)

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        samples = Samples(batch, self.samples)
        found = _SeededTunnel(attr.Saliency(model), samples).attribute(
            batch.images.detach(),
            nt_type="smoothgrad",
            nt_samples=self.samples,
            nt_samples_batch_size=samples.per_pass,
            stdevs=float(self.noise),
            target=batch.targets,
        )
        return blur(found.detach().sum(dim=1), self.sigma)


class _SeededTunnel(attr.NoiseTunnel):
    """Captum's own noise would depend on the device and on an image's place in its batch."""

    def __init__(self, method: Any, samples: Samples) -> None:
        super().__init__(method)
        self._samples = samples

    def _add_noise_to_input(self, images: Tensor, share: float, count: int) -> Tensor:
        axes = axes_from(1, images)
        ranges = images.amax(dim=axes, keepdim=True) - images.amin(dim=axes, keepdim=True)
        noise = self._samples.normal(count, images.shape[1:])
        return (images[:, None] + share * ranges[:, None] * noise).flatten(0, 1)
