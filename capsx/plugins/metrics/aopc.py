"""Area over the perturbation curve."""

import warnings

import torch
from torch import Tensor

from capsx.core import (
    ANY_AXES,
    Architecture,
    CapsxWarning,
    Measurement,
    Metric,
    MetricBatch,
    input_noun,
)
from capsx.plugins.metrics.filling import Filling, checked_filling, filled_images, per_variant
from capsx.toolkit import in_range

_LEAST_COVER = 0.1


class AOPC(Metric):
    """The mean loss of score as the most relevant patches turn to noise (Samek et al. 2016).

    Y is the target's score on the image, and Y_k its score once k patches are replaced. The value is
    `100 · Σ_k (Y − Y_k) / (steps + 1)`, and the curve is `100 · (Y − Y_k)`, from k = 0. It warns if
    the patches cover under a tenth of the image.

    Paper: <https://arxiv.org/abs/1509.06321>

    Args:
        patch: the side of the square around the most relevant pixel not yet covered. In a
            signal it is a stretch of so many samples, and in a volume a cube.
        steps: how many patches.
        baseline: `noise`, `model` (its baseline colour) or a grey level.
    """

    summary = "How much of the score is lost as the map's top patches are replaced one by one."
    higher_is_better = True
    spatial_axes = ANY_AXES
    curve_axes = ("patches replaced", "score lost × 100")

    def __init__(self, patch: int = 5, steps: int = 15, baseline: Filling = "noise") -> None:
        self.patch = in_range("patch", patch, 1, 4096)
        self.steps = in_range("steps", steps, 1, 10_000)
        self.baseline = checked_filling(baseline)

    def measure(self, model: Architecture, batch: MetricBatch) -> Measurement:
        cover = self.steps * self.patch**model.num_axes / batch.raw[0].numel()
        if cover < _LEAST_COVER:
            noun = input_noun(model.num_axes)
            message = f"aopc's patches cover only {cover:.0%} of the {noun}. Raise patch or steps."
            warnings.warn(message, CapsxWarning, stacklevel=1)
        filling = filled_images(batch, self.baseline)
        covered_at = self._covering_steps(batch.ranks(batch.raw))
        steps = torch.arange(self.steps, device=batch.images.device)

        def perturbed(part: slice) -> Tensor:
            covered = covered_at[:, None, None] <= per_variant(steps[part], batch)
            return torch.where(covered, filling[:, None], batch.images[:, None])

        lost = batch.target_scores[:, None] - batch.sweep(model, self.steps, perturbed)
        curves = 100 * torch.nn.functional.pad(lost, (1, 0))
        return Measurement(curves.mean(dim=1), curves)

    def _covering_steps(self, ranks: Tensor) -> Tensor:
        """For each pixel, the step at which a patch first covers it; `steps` if none does."""
        count, *size = ranks.shape
        covered_at = torch.full_like(ranks, self.steps)

        for step in range(self.steps):
            patch = free = covered_at == self.steps
            best = torch.where(free, ranks, ranks[0].numel()).flatten(1).argmin(dim=1)
            for axis in reversed(range(len(size))):
                best, centres = best // size[axis], best % size[axis]
                places = torch.arange(size[axis], device=ranks.device)
                offsets = places - centres[:, None] + self.patch // 2
                near = (offsets >= 0) & (offsets < self.patch)
                patch = patch & near.reshape(count, *[1] * axis, -1, *[1] * (len(size) - 1 - axis))
            covered_at = torch.where(patch, step, covered_at)
        return covered_at
