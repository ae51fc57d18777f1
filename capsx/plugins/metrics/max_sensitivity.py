"""Does the map stay the same when the image hardly changes?"""

import torch
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Metric, MetricBatch, axes_from
from capsx.plugins.metrics.filling import value_ranges
from capsx.toolkit import in_range


def relative_change(before: Tensor, after: Tensor) -> Tensor:
    """`‖after − before‖ / ‖before‖` of (B, *S) maps. From zeros, any change counts as 1."""
    axes = axes_from(1, before)
    peak = before.abs().amax(dim=axes, keepdim=True)
    unit = torch.where(peak > 0, peak, 1)  # the squares of tiny gradients would underflow
    change = torch.linalg.vector_norm((after - before) / unit, dim=axes)
    size = torch.linalg.vector_norm(before / unit, dim=axes)
    return torch.where(size > 0, change / size, (after != 0).flatten(1).any(dim=1).to(size))


class MaxSensitivity(Metric):
    """The largest relative change of `raw` under slight noise on the image (Yeh et al. 2019).

    The change is measured in the Frobenius norm, for the same class, and the noisy images are
    clipped to [0, 1]. The explainer keeps its seed, so the map is the one that a user would get for
    the noisy image. An explainer that samples draws anew for each image, and that counts as change.
    A map of zeros gets 0 if it stays so, and else 1.

    Paper: <https://arxiv.org/abs/1901.09392>

    Args:
        samples: how many noisy images, each of which is explained.
        radius: the most that the uniform noise adds to a pixel or takes from it. In a signal or a
            volume it is a share of the channel's range of values, and nothing is clipped.
    """

    summary = (
        "The most that the map changes, relative to its size, when faint noise is added to the "
        "image."
    )
    higher_is_better = False
    spatial_axes = ANY_AXES
    requires = {"explainer"}
    costly = True

    def __init__(self, samples: int = 8, radius: float = 0.02) -> None:
        self.samples = in_range("samples", samples, 1, 10_000)
        self.radius = in_range("radius", radius, 0.0, 1.0)

    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor:
        changes, (_, span) = [], value_ranges(batch.images)
        for _ in range(self.samples):
            noise = self.radius * (2 * batch.rand(*batch.images.shape[1:]) - 1)
            noisy = batch.images + span * noise
            rerun = batch.explain(images=noisy.clamp(0, 1) if model.num_axes == 2 else noisy)
            changes.append(relative_change(batch.raw, rerun.raw))
        return torch.stack(changes).amax(dim=0)
