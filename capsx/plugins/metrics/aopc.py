"""Area over the perturbation curve."""

import warnings

import torch
from torch import Tensor

from capsx.core import Architecture, CapsxWarning, Measurement, Metric, MetricBatch
from capsx.plugins.metrics.filling import Filling, checked_filling, filled_images
from capsx.toolkit import in_range

_LEAST_COVER = 0.1


class AOPC(Metric):
    """The mean loss of score as the most relevant patches turn to noise (Samek et al. 2016).

    Y is the target's score on the image, and Y_k its score once k patches are replaced. The value is
    `100 · Σ_k (Y − Y_k) / (steps + 1)`, and the curve is `100 · (Y − Y_k)`, from k = 0. It warns if
    the patches cover under a tenth of the image.

    Paper: <https://arxiv.org/abs/1509.06321>

    Args:
        patch: the side of the square around the most relevant pixel not yet covered.
        steps: how many patches.
        baseline: `noise`, `model` (its baseline colour) or a grey level.
    """

    summary = "How much of the score is lost as the map's top patches are replaced one by one."
    higher_is_better = True
    curve_axes = ("patches replaced", "score lost × 100")

    def __init__(self, patch: int = 5, steps: int = 15, baseline: Filling = "noise") -> None:
        self.patch = in_range("patch", patch, 1, 4096)
        self.steps = in_range("steps", steps, 1, 10_000)
        self.baseline = checked_filling(baseline)

    def measure(self, model: Architecture, batch: MetricBatch) -> Measurement:
        cover = self.steps * self.patch**2 / batch.raw[0].numel()
        if cover < _LEAST_COVER:
            message = f"aopc's patches cover only {cover:.0%} of the image. Raise patch or steps."
            warnings.warn(message, CapsxWarning, stacklevel=1)
        filling = filled_images(batch, self.baseline)
        covered_at = self._covering_steps(batch.ranks(batch.raw))
        steps = torch.arange(self.steps, device=batch.images.device)

        def perturbed(part: slice) -> Tensor:
            covered = covered_at[:, None, None] <= steps[part, None, None, None]
            return torch.where(covered, filling[:, None], batch.images[:, None])

        lost = batch.target_scores[:, None] - batch.sweep(model, self.steps, perturbed)
        curves = 100 * torch.nn.functional.pad(lost, (1, 0))
        return Measurement(curves.mean(dim=1), curves)

    def _covering_steps(self, ranks: Tensor) -> Tensor:
        """For each pixel, the step at which a patch first covers it; `steps` if none does."""
        _, height, width = ranks.shape
        rows, columns = (torch.arange(side, device=ranks.device) for side in (height, width))
        covered_at = torch.full_like(ranks, self.steps)

        def near(places: Tensor, centres: Tensor) -> Tensor:
            offsets = places - centres[:, None] + self.patch // 2
            return (offsets >= 0) & (offsets < self.patch)

        for step in range(self.steps):
            free = covered_at == self.steps
            best = torch.where(free, ranks, height * width).flatten(1).argmin(dim=1)
            patch = near(rows, best // width)[:, :, None] & near(columns, best % width)[:, None]
            covered_at = torch.where(free & patch, step, covered_at)
        return covered_at
