"""Remove and debias: deletion in which the shape of the hole tells the model nothing."""

from functools import lru_cache

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor

from capsx.core import Architecture, Measurement, Metric, MetricBatch
from capsx.toolkit import in_range

_PERCENTS_REMOVED = range(10, 100, 10)
_DIRECT, _DIAGONAL = 1 / 6, 1 / 12


class ROAD(Metric):
    """The mean score as the highest pixels are filled in from their neighbours (Rong et al. 2022).

    The curve is the target's score with 10, 20, … 90% of the pixels removed, highest `raw` first.
    Each removed pixel becomes the mean of its neighbours (1/6 for direct ones, 1/12 for diagonal
    ones) plus noise. An image costs nine passes and nine sparse factorisations on the CPU.

    Paper: <https://arxiv.org/abs/2202.00449>

    Args:
        noise: the standard deviation of the Gaussian noise on the removed pixels.
    """

    summary = (
        "The average score that is left when the map's top pixels are painted over from their "
        "neighbours."
    )
    higher_is_better = False
    curve_axes = ("step (10 to 90% removed)", "score")

    def __init__(self, noise: float = 0.01) -> None:
        self.noise = in_range("noise", noise, 0.0, 1.0)

    def measure(self, model: Architecture, batch: MetricBatch) -> Measurement:
        images, ranks = batch.images.cpu(), batch.ranks(batch.raw).cpu()
        pixels = ranks[0].numel()
        counts = [min(round(pixels * percent / 100), pixels - 1) for percent in _PERCENTS_REMOVED]
        draws = [torch.randn(images.shape[1:], generator=each) for each in batch.generators]
        noise = self.noise * torch.stack(draws).to(images)

        def without_highest(count: int) -> Tensor:
            removed = ranks < count
            filled = [imputed(*pair) for pair in zip(images, removed, strict=True)]
            return torch.stack(filled) + noise * removed[:, None]

        def variants(part: slice) -> Tensor:
            return torch.stack(list(map(without_highest, counts[part])), dim=1).to(batch.images)

        curves = batch.sweep(model, len(counts), variants)
        return Measurement(curves.mean(dim=1), curves)


def imputed(image: Tensor, removed: Tensor) -> Tensor:
    """A (C, H, W) image in which every `removed` pixel is the weighted mean of its neighbours.

    Both tensors are on the CPU, and `removed` is (H, W) bool and spares at least one pixel. The
    means depend on each other, so they are solved together, with one factorisation for all channels.
    """
    holes = np.flatnonzero(removed.numpy())
    pixels = image.masked_fill(removed, 0).flatten(1).numpy()
    equations = _laplacian(*removed.shape)[holes]
    # The matrix is symmetric and positive definite, so it needs no pivoting.
    factors = splu(
        equations[:, holes].tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    pixels[:, holes] = factors.solve(-(equations @ pixels.T)).T
    return torch.from_numpy(pixels).reshape(image.shape)


@lru_cache(maxsize=1)
def _laplacian(height: int, width: int) -> sparse.csr_array:
    """Each row gives 0 when its pixel is the weighted mean of its neighbours inside the image."""
    down, across = (
        sparse.eye_array(side, k=1) + sparse.eye_array(side, k=-1) for side in (height, width)
    )
    weights = _DIRECT * sparse.kronsum(across, down) + _DIAGONAL * sparse.kron(down, across)
    return sparse.csr_array(sparse.diags_array(weights.sum(axis=1)) - weights)
