"""Enlarging and blurring maps, and cutting an image into the regions that a map weighs."""

import math

import torch
from einops import rearrange
from torch import Tensor

from capsx.core.architecture import Architecture, CellCentres
from capsx.core.options import in_range
from capsx.toolkit.trunks import Trunk


def upsample(
    grids: Tensor, size: tuple[int, ...] | Architecture, centres: CellCentres | None = None
) -> Tensor:
    """Enlarge grids bilinearly to an image's size.

    Args:
        grids: (B, K, h, w).
        size: the image's height and width. For a grid of a model's own, give the model: if its
            `Trunk` pads the image or drops a border, the grid is then put on what it covers.
        centres: the pixels on which the cells sit; by default the grid is stretched over the image.

    Returns:
        (B, K, *size).

    Examples:
        >>> upsample(torch.tensor([[[[0.0, 4.0]]]]), (1, 4))
        tensor([[[[0., 1., 3., 4.]]]])
    """
    cells_down, cells_across = grids.shape[-2:]
    if isinstance(size, Architecture):
        height, width = size.input_shape[1:]
        covered = _covered_size(size, (cells_down, cells_across))
    else:
        height, width = size
        covered = (height, width)
    if centres is None:
        down, across = covered[0] / cells_down, covered[1] / cells_across
        centres = CellCentres(((down - 1) / 2, (across - 1) / 2), (down, across))
    # Unlike F.interpolate, this leaves the flat borders exactly flat, so their ties stay ties.
    rows = _interpolation(height, cells_down, centres.first[0], centres.step[0], grids)
    columns = _interpolation(width, cells_across, centres.first[1], centres.step[1], grids)
    return rows @ grids @ columns.T


def _covered_size(model: Architecture, grid: tuple[int, int]) -> tuple[float, float]:
    image = model.input_shape[1:]
    for part in model.modules():
        if isinstance(part, Trunk) and part.image_size == image:
            return part.covered_size(grid)
    return image


def _interpolation(pixels: int, cells: int, first: float, step: float, like: Tensor) -> Tensor:
    """(pixels, cells) linear weights; beyond the outer centres the edge cell's value holds."""
    indices = torch.arange(max(pixels, cells), device=like.device).to(like.dtype)
    positions = ((indices[:pixels] - first) / step).clamp(0, cells - 1)
    return (1 - (positions[:, None] - indices[:cells]).abs()).relu()


def checked_sigma(sigma: float) -> float:
    """Return `sigma`, a plugin's option for `blur`, once it is known to be usable.

    Raises:
        CapsxError: it is not a number from 0 to 1000.
    """
    return in_range("sigma", sigma, 0.0, 1000.0)


def blur(maps: Tensor, sigma: float) -> Tensor:
    """Return (B, H, W) maps blurred by a Gaussian whose standard deviation is `sigma` pixels.

    The Gaussian is cut at 3 sigma, and the edge pixels are repeated. A sigma of 0 changes nothing.

    Examples:
        >>> blur(torch.tensor([[[0.0, 1.0, 0.0]]]), sigma=1.0).round(decimals=2)
        tensor([[[0.2400, 0.4000, 0.2400]]])
    """
    if sigma < 1e-3:
        return maps
    radius = math.ceil(3 * sigma)
    offsets = torch.arange(-radius, radius + 1, device=maps.device)
    kernel = (-(offsets.to(maps.dtype) ** 2) / (2 * sigma**2)).softmax(dim=0)

    def matrix(pixels: int) -> Tensor:
        sources = (torch.arange(pixels, device=maps.device)[:, None] + offsets).clamp(0, pixels - 1)
        return maps.new_zeros(pixels, pixels).scatter_add(1, sources, kernel.expand(pixels, -1))

    return matrix(maps.shape[-2]) @ maps @ matrix(maps.shape[-1]).T


def superpixels(image: Tensor, segments: int) -> Tensor:
    """Cut a (C, H, W) image into about `segments` regions of like colour, by SLIC.

    Paper: <https://doi.org/10.1109/TPAMI.2012.120>

    Returns:
        (H, W) region numbers, from 0 with no gaps.

    Examples:
        >>> superpixels(torch.zeros(1, 8, 8), 4).unique()
        tensor([0, 1, 2, 3])
    """
    from skimage.segmentation import slic  # slow to import, and few plugins need it

    pixels = rearrange(image.detach(), "c h w -> h w c").cpu().double().numpy()
    regions = slic(pixels, segments, compactness=0.5, convert2lab=False, start_label=0)
    return torch.from_numpy(regions).unique(return_inverse=True)[1].to(image.device)
