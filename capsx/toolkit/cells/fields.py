"""The places of a grid's cells, and what sliding a window, padding and warping do to them.

A field is (B, *grid, 5), in float64 on the CPU, with NaN where a cell has no place. A cell has two
places, each a row and a column of the image: the `CENTRE` of what it sees, and where it lies once
its grid is `STRETCHED` over all that the layers were given. The last number is 1 for `PADDING`.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

CENTRE, STRETCHED, PADDING = slice(0, 2), slice(2, 4), 4


class Window(NamedTuple):
    """Along one axis, counted in the cells of the input."""

    first: float  #: the centre of the first
    stride: float
    spare: int = 0  #: how many cells of earlier padding it takes as its own


def image_field(height: int, width: int) -> Tensor:
    pixels = torch.cartesian_prod(torch.arange(height), torch.arange(width)).double()
    return torch.cat([pixels, pixels, 0 * pixels[:, :1]], dim=1).view(height, width, 5)


def sliding_window(given: dict[str, Any], axis: int) -> Window:
    """From the arguments of a convolution, a pool or an unfolding. `axis` is negative."""

    def along(name: str, default: int) -> int:
        setting = given.get(name) or default
        return setting if isinstance(setting, int) else setting[max(axis, -len(setting))]

    kernel = given["weight"].shape[axis] if "weight" in given else along("kernel_size", 1)
    span = along("dilation", 1) * (kernel - 1)
    stride, padding = along("stride", kernel), along("padding", 0)
    if given.get("transposed"):
        return Window((padding - span / 2) / stride, 1 / stride)
    return Window(span / 2 - padding, stride, span - 2 * padding if span >= stride else 0)


def resizing_window(name: str, given: dict[str, Any], before: int, after: int) -> Window:
    if given.get("align_corners") and after > 1:
        return Window(0, (before - 1) / (after - 1))
    stride = before / after
    keeps_first_of_each_block = name.startswith("upsample_nearest") and stride > 1
    return Window(0 if keeps_first_of_each_block else (stride - 1) / 2, stride)


def through_window(field: Tensor, axis: int, window: Window, cells: int) -> Tensor:
    """The field of the `cells` that a window gives along an axis."""
    field = with_padding_placed(field, axis)
    start, end = 0, field.shape[axis]
    inner = _indices_with(field[..., PADDING] == 0, axis)
    if inner and end - (inner[-1] + 1 - inner[0]) <= window.spare:
        start, end = inner[0], inner[-1] + 1
    steps = torch.arange(cells).double()
    centres = _at(field[..., CENTRE], axis, window.first + window.stride * steps)
    stretched = _at(
        field[..., STRETCHED], axis, start - 0.5 + (steps + 0.5) * (end - start) / cells
    )
    padding = field[..., PADDING:].index_select(axis, steps.long().clamp(max=end - 1))
    if (start, end, cells) != (0, field.shape[axis], field.shape[axis]):
        padding = padding.nan_to_num(1).amin(dim=axis, keepdim=True).expand_as(padding)
    return torch.cat([centres, stretched, padding], dim=-1)


def with_padding_placed(field: Tensor, axis: int) -> Tensor:
    """Cells with no place at either end of an axis are padding, which continues the grid."""
    inner, cells = _indices_with(field[..., 0].isfinite(), axis), field.shape[axis]
    if not inner or (inner[0], inner[-1]) == (0, cells - 1):
        return field
    count = inner[-1] + 1 - inner[0]
    placed = _at(field.narrow(axis, inner[0], count), axis, torch.arange(cells).double() - inner[0])
    placed[..., PADDING] = field[..., PADDING].nan_to_num(1)
    return placed


def warped(field: Tensor, grid: Tensor, align_corners: bool) -> Tensor:
    """The field that `grid_sample` gives."""
    field = with_padding_placed(with_padding_placed(field, 1), 2)
    sides = torch.tensor(field.shape[1:3])
    shares = (grid.detach().cpu().double().flip(-1) + 1) / 2
    wanted = shares * (sides - 1) if align_corners else shares * sides - 0.5
    nearest = wanted.nan_to_num().round().clamp(min=0).minimum(sides - 1).long()
    cells = (torch.arange(len(field))[:, None, None], *nearest.unbind(-1))
    down, across = (wanted - nearest).split(1, dim=-1)
    found = field[cells] + down * slopes(field, 1)[cells] + across * slopes(field, 2)[cells]
    found[..., PADDING] = 0
    return found


def slopes(places: Tensor, axis: int) -> Tensor:
    """The step from each cell to its nearer neighbour, so that a seam, as from a roll, is none."""
    if places.shape[axis] == 1:
        return torch.zeros_like(places)
    steps = places.diff(dim=axis)
    before = torch.cat([steps.narrow(axis, 0, 1), steps], dim=axis)
    after = torch.cat([steps, steps.narrow(axis, -1, 1)], dim=axis)
    if steps.shape[axis] > 1:  # an outer cell may lie alone beyond a seam
        before.select(axis, 0).copy_(steps.select(axis, 1))
        after.select(axis, -1).copy_(steps.select(axis, -2))
    lengths = [each.norm(dim=-1, keepdim=True).nan_to_num(torch.inf) for each in (before, after)]
    return torch.where(lengths[0] < lengths[1], before, after).nan_to_num()


def spacing(places: Tensor) -> float:
    """About how far apart these (..., 2) places lie, were they a grid."""
    points = places[places[..., 0].isfinite()]
    if not len(points):
        return 0.0
    count = len((points.round(decimals=3) @ points.new_tensor([1.0, torch.pi])).unique())
    extent = float((points.amax(dim=0) - points.amin(dim=0)).max())
    return extent / max(count**0.5 - 1, 1)


def lines_of(coordinates: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct values among some rows or columns, in order, and which of them each one is."""
    ordered, order = coordinates.flatten().sort()
    is_new = ordered.diff(prepend=ordered[:1] - 1) > 0.02
    which = torch.empty_like(order).scatter(0, order, is_new.cumsum(0) - 1)
    return ordered[is_new], which.view(coordinates.shape)


def is_even(lines: Tensor) -> bool:
    return len(lines) < 3 or float(lines.diff().max() - lines.diff().min()) < 0.02


def _at(places: Tensor, axis: int, wanted: Tensor) -> Tensor:
    """The places at fractional indices, which may lie beyond the ends."""
    nearest = wanted.round().clamp(0, places.shape[axis] - 1).long()
    rest = (wanted - nearest).view(-1, *[1] * (places.ndim - axis - 1))
    found = places.index_select(axis, nearest)
    return found + rest * slopes(places, axis).index_select(axis, nearest) if rest.any() else found


def _indices_with(flags: Tensor, axis: int) -> list[int]:
    return flags.movedim(axis, 0).reshape(flags.shape[axis], -1).any(dim=1).nonzero()[:, 0].tolist()
