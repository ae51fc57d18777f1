"""Arithmetic on heatmaps."""

import math

import torch
from torch import Tensor

from capsx.core.architecture import CellCentres
from capsx.core.options import in_range

#: A range below this share of the largest magnitude is rounding noise, not a heatmap.
CONSTANT_BELOW = 1e-5


def min_max(values: Tensor, dims: tuple[int, ...] = (-2, -1)) -> Tensor:
    """Scale to [0, 1] over `dims`. What is constant becomes zero."""
    low, high = values.amin(dims, keepdim=True), values.amax(dims, keepdim=True)
    span = high - low
    varies = span > CONSTANT_BELOW * torch.maximum(low.abs(), high.abs())
    return (values - low) / torch.where(varies, span, torch.inf)


def heatmap(raw: Tensor) -> Tensor:
    """The positive part of a signed (B, H, W) map, scaled to [0, 1]."""
    return min_max(raw.relu())


def is_constant(maps: Tensor) -> Tensor:
    """(B,) bool for (B, H, W) maps."""
    return min_max(maps).amax(dim=(-2, -1)) == 0


def upsample(grids: Tensor, size: tuple[int, ...], centres: CellCentres | None = None) -> Tensor:
    """Bilinear (B, K, h, w) to (B, K, *size): stretched, or with each cell on its centre."""
    height, width = size
    cells_down, cells_across = grids.shape[-2:]
    if centres is None:
        down, across = height / cells_down, width / cells_across
        centres = CellCentres(((down - 1) / 2, (across - 1) / 2), (down, across))
    # Unlike F.interpolate, this leaves the flat borders exactly flat, so their ties stay ties.
    rows = _interpolation(height, cells_down, centres.first[0], centres.step[0], grids)
    columns = _interpolation(width, cells_across, centres.first[1], centres.step[1], grids)
    return rows @ grids @ columns.T


def _interpolation(pixels: int, cells: int, first: float, step: float, like: Tensor) -> Tensor:
    """(pixels, cells) linear weights; beyond the outer centres the edge cell's value holds."""
    positions = ((torch.arange(pixels).to(like) - first) / step).clamp(0, cells - 1)
    return (1 - (positions[:, None] - torch.arange(cells).to(like)).abs()).relu()


def checked_sigma(sigma: float) -> float:
    return in_range("sigma", sigma, 0.0, 1000.0)


def blur(maps: Tensor, sigma: float) -> Tensor:
    """Gaussian blur of (B, H, W) maps, cut at 3 sigma, with the edge pixels repeated."""
    if sigma < 1e-3:
        return maps
    radius = math.ceil(3 * sigma)
    offsets = torch.arange(-radius, radius + 1, device=maps.device)
    kernel = (-(offsets.to(maps.dtype) ** 2) / (2 * sigma**2)).softmax(dim=0)

    def matrix(pixels: int) -> Tensor:
        sources = (torch.arange(pixels, device=maps.device)[:, None] + offsets).clamp(0, pixels - 1)
        return maps.new_zeros(pixels, pixels).scatter_add(1, sources, kernel.expand(pixels, -1))

    return matrix(maps.shape[-2]) @ maps @ matrix(maps.shape[-1]).T
