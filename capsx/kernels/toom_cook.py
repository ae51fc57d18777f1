"""The primary capsules' convolution with up to eight times fewer multiplications.

It equals

    torch.conv2d(features, weight, bias, stride=2)  # with a 9 × 9 weight

A 9-tap filter of stride 2 is a 5-tap filter on the even pixels plus a 4-tap one on the odd. Each is
a product of polynomials, which Toom and Cook's method (Winograd's, in networks) takes at a few
points. A larger tile of outputs saves more and rounds more: training takes tiles of 6, with
errors near 1e-4 of the largest output, and scoring takes tiles of 3 or 4, which round as little as
the ordinary convolution does.
"""

import itertools
import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from einops import rearrange
from torch import Tensor, nn

from capsx.runtime.devices import is_eager

_KERNEL, _STRIDE = 9, 2
_POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 4 / 3, -3 / 4)  # and infinity
_TRAINING_TILE, _SCORING_TILE = 6, 4  # outputs at a time, at most
#: Outside these, transforming the weights or the image costs more than is saved.
_LEAST_BATCH, _LARGEST_TRAINING_SIDE, _LEAST_SCORING_CHANNELS = 16, 40, 128


class _KeptFilters(NamedTuple):
    """Transformed filters, with the weight and the tile sizes that they were made for."""

    weight: Tensor
    tiles: list[int]
    filters: Tensor


_kept_filters: WeakKeyDictionary[nn.Module, _KeptFilters] = WeakKeyDictionary()


def _evaluation(points: int, coefficients: int) -> Tensor:
    """Takes a polynomial's coefficients to its values at the points."""
    finite = torch.tensor(_POINTS[: points - 1], dtype=torch.float64)[:, None]
    at_infinity = torch.eye(coefficients, dtype=torch.float64)[-1:]
    return torch.cat([finite ** torch.arange(coefficients), at_infinity])


def _outputs(side: int) -> int:
    return (side - _KERNEL) // _STRIDE + 1


def _even_tile(side: int, largest: int) -> int:
    """The tile size that shares the outputs most evenly among the fewest tiles."""
    tile_count = math.ceil(_outputs(side) / largest)
    return math.ceil(_outputs(side) / tile_count)


def _span(outputs: int) -> int:
    """The pixels that so many outputs see."""
    return _STRIDE * (outputs - 1) + _KERNEL


@cache
@torch.inference_mode(False)
def _transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """(A, G, B) such that along one axis the convolution is `A · ((G · filter) × (B · image))`."""
    outputs, tile = _outputs(side), _even_tile(side, _TRAINING_TILE)
    blocks = []
    for start in range(0, outputs, tile):
        for phase, taps in enumerate((5, 4)):  # the even pixels, then the odd
            count = min(tile, outputs - start)
            points = count + taps - 1
            a = torch.zeros(points, outputs, dtype=torch.float64)
            g = torch.zeros(points, _KERNEL, dtype=torch.float64)
            b = torch.zeros(points, side, dtype=torch.float64)
            a[:, start : start + count] = _evaluation(points, count)
            g[:, phase::_STRIDE] = _evaluation(points, taps)
            seen_pixels = b[:, _STRIDE * start + phase :: _STRIDE]
            seen_pixels[:, :points] = _evaluation(points, points).inverse().T
            blocks.append((a, g, b))
    a, g, b = (torch.cat(parts) for parts in zip(*blocks, strict=True))
    return a.T, g, b


def _along_rows(matrix: Tensor, stack: Tensor) -> Tensor:
    """(n, rows, columns) to (n, rows', columns), with no copy of a strided stack."""
    return torch.bmm(matrix.to(stack).expand(len(stack), -1, -1), stack)


def _transformed_filters(g: tuple[Tensor, ...], weight: Tensor) -> Iterator[Tensor]:
    """(v, C, O) for each row u of points, made only when it is asked for."""
    rows = g[0].to(weight) @ rearrange(weight, "o c h w -> h (w c o)")
    across = g[1].to(weight)
    for row in rearrange(rows, "u (w co) -> u w co", w=_KERNEL):
        yield rearrange(across @ row, "v (c o) -> v c o", o=len(weight))


def _transformed_rows(down: Tensor, features: Tensor) -> Tensor:
    """(B, h, w, C) features give (B, u, w, C)."""
    rows = _along_rows(down, rearrange(features, "b h w c -> b h (w c)"))
    return rearrange(rows, "b u (w c) -> b u w c", c=features.shape[-1])


def _products(across: Tensor, rows: Tensor, filters: Tensor) -> Tensor:
    """Any of the transformed rows, and the filters of their points, give (u v, B, O)."""
    images = _along_rows(across, rearrange(rows, "b u w c -> (b u) w c"))
    return torch.bmm(rearrange(images, "(b u) v c -> (u v) b c", b=len(rows)), filters)


def _interpolated(a: tuple[Tensor, ...], products: Tensor) -> Tensor:
    """The products at all points give the outputs, (h', w', B, O)."""
    count, points_across = products.shape[1], a[1].shape[1]
    rows = a[0].to(products) @ rearrange(products, "(u v) b o -> u (v b o)", v=points_across)
    outputs = _along_rows(a[1], rearrange(rows, "h (v bo) -> h v bo", v=points_across))
    return rearrange(outputs, "h w (b o) -> h w b o", b=count)


class PrimaryConvolution(nn.Conv2d):
    """An ordinary 9 × 9 convolution of stride 2, except that it is faster on a CPU.

    Paper: <https://arxiv.org/abs/1509.09308> (Winograd's convolution)
    """

    def __init__(self, channels_in: int, channels_out: int) -> None:
        super().__init__(channels_in, channels_out, _KERNEL, _STRIDE)

    def forward(self, features: Tensor) -> Tensor:
        if self._may_transform(features):
            if self.training and max(features.shape[2:]) <= _LARGEST_TRAINING_SIDE:
                return self._whole(features)
            wide = min(self.in_channels, self.out_channels) >= _LEAST_SCORING_CHANNELS
            if wide and not (self.training or torch.is_grad_enabled()):
                return self._tile_by_tile(features)
        return super().forward(features)

    def _may_transform(self, features: Tensor) -> bool:
        # Whatever watches or rewrites the operations expects to meet a convolution.
        overridden = torch.overrides.has_torch_function((features,))
        watched = overridden or torch.is_autocast_enabled("cpu")
        return is_eager() and not watched and features.is_cpu and len(features) >= _LEAST_BATCH

    def _whole(self, features: Tensor) -> Tensor:
        """One row of points at a time, so that its filters and their gradient stay in the cache."""
        a, g, b = zip(*map(_transforms, features.shape[2:]), strict=True)
        rows = _transformed_rows(b[0], rearrange(features, "b c h w -> b h w c"))
        pairs = zip(rows.split(1, dim=1), _transformed_filters(g, self.weight), strict=True)
        products = torch.cat([_products(b[1], row, filters) for row, filters in pairs])
        return self._with_bias(_interpolated(a, products))

    def _tile_by_tile(self, features: Tensor) -> Tensor:
        """All tiles share one set of filters, which is kept while the weights stay the same."""
        sides = features.shape[2:]
        tiles = [_even_tile(side, _SCORING_TILE) for side in sides]
        a, g, b = zip(*(_transforms(_span(tile)) for tile in tiles), strict=True)
        kept = _kept_filters.get(self)
        if kept is None or kept.tiles != tiles or not _same(kept.weight, self.weight):
            filters = torch.cat(list(_transformed_filters(g, self.weight)))
            kept = _kept_filters[self] = _KeptFilters(self.weight.clone(), tiles, filters)
        outputs = features.new_empty(*map(_outputs, sides), len(features), self.out_channels)
        down, across = map(_windows, sides, tiles)
        grid = rearrange(features, "b c h w -> b h w c").contiguous()
        for (rows, seen_rows), (columns, seen_columns) in itertools.product(down, across):
            seen = _transformed_rows(b[0], grid[:, seen_rows, seen_columns])
            outputs[rows, columns] = _interpolated(a, _products(b[1], seen, kept.filters))
        return self._with_bias(outputs)

    def _with_bias(self, outputs: Tensor) -> Tensor:
        assert self.bias is not None
        return rearrange(outputs + self.bias, "h w b o -> b o h w")


def _windows(side: int, tile: int) -> list[tuple[slice, slice]]:
    """Each tile's outputs and the pixels that they see. The last may overlap its neighbour."""
    starts = (min(start, _outputs(side) - tile) for start in range(0, _outputs(side), tile))
    return [(slice(s, s + tile), slice(_STRIDE * s, _STRIDE * s + _span(tile))) for s in starts]


def _same(first: Tensor, second: Tensor) -> bool:
    """By value: an edit through `.data` leaves no other trace."""
    return first.dtype == second.dtype and torch.equal(first, second)
