"""The primary capsules' convolution with up to eight times fewer multiplications.

A 9-tap filter of stride 2 is a 5-tap filter on the even pixels plus a 4-tap one on the odd. Each is
a product of polynomials, which Toom and Cook's method (Winograd's, in networks) takes at a few
points. The price is rounding error near 1e-4 of the largest output, so it is for training only.
"""

import math
from functools import cache

import torch
from einops import rearrange
from torch import Tensor, nn

_KERNEL, _STRIDE = 9, 2
_POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 4 / 3, -3 / 4)  # and infinity
_TILE = 6  # outputs at a time; more would need more points, and lose more digits
#: Outside these, transforming the weights or the image costs more than is saved.
_LEAST_BATCH, _LARGEST_SIDE = 16, 40


def _evaluation(points: int, coefficients: int) -> Tensor:
    """Takes a polynomial's coefficients to its values at the points."""
    finite = torch.tensor(_POINTS[: points - 1], dtype=torch.float64)[:, None]
    at_infinity = torch.eye(coefficients, dtype=torch.float64)[-1:]
    return torch.cat([finite ** torch.arange(coefficients), at_infinity])


@cache
@torch.inference_mode(False)
def _transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """(A, G, B) such that along one axis the convolution is `A · ((G · filter) × (B · image))`."""
    outputs = (side - _KERNEL) // _STRIDE + 1
    tile = math.ceil(outputs / math.ceil(outputs / _TILE))
    blocks = []
    for start in range(0, outputs, tile):
        for phase, taps in enumerate((5, 4)):
            count = min(tile, outputs - start)
            points = count + taps - 1
            a, g, b = (
                torch.zeros(points, n, dtype=torch.float64) for n in (outputs, _KERNEL, side)
            )
            a[:, start : start + count] = _evaluation(points, count)
            g[:, phase::_STRIDE] = _evaluation(points, taps)
            b[:, _STRIDE * start + phase :: _STRIDE][:, :points] = (
                _evaluation(points, points).inverse().T
            )
            blocks.append((a, g, b))
    a, g, b = (torch.cat(parts) for parts in zip(*blocks, strict=True))
    return a.T, g, b


def _on_both_axes(down: Tensor, across: Tensor, grid: Tensor) -> Tensor:
    """(h, w, n) to (h', w', n)."""
    rows = (down.to(grid) @ grid.flatten(1)).unflatten(1, grid.shape[1:])
    return torch.bmm(across.to(grid).expand(len(rows), -1, -1), rows)


class PrimaryConvolution(nn.Conv2d):
    """An ordinary 9 × 9 convolution of stride 2, except that it trains faster on a CPU."""

    def __init__(self, channels_in: int, channels_out: int) -> None:
        super().__init__(channels_in, channels_out, _KERNEL, _STRIDE)

    def forward(self, features: Tensor) -> Tensor:
        count, _, height, width = features.shape
        worthwhile = count >= _LEAST_BATCH and max(height, width) <= _LARGEST_SIDE
        if not (self.training and worthwhile and features.is_cpu) or torch.is_autocast_enabled(
            "cpu"
        ):
            return super().forward(features)
        assert self.bias is not None
        a, g, b = zip(_transforms(height), _transforms(width), strict=True)
        images = _on_both_axes(*b, rearrange(features, "b c h w -> h w (b c)"))
        filters = _on_both_axes(*g, rearrange(self.weight, "o c h w -> h w (c o)"))
        products = torch.bmm(
            rearrange(images, "u v (b c) -> (u v) b c", b=count),
            rearrange(filters, "u v (c o) -> (u v) c o", o=self.out_channels),
        )
        outputs = _on_both_axes(*a, rearrange(products, "(u v) b o -> u v (b o)", u=len(images)))
        return rearrange(outputs, "h w (b o) -> b o h w", b=count) + self.bias[:, None, None]
