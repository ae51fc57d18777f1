"""Numbers that stand for places, so that a large tensor's elements are followed at little cost."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from capsx.toolkit.cells.fields import CENTRE, STRETCHED, is_even, lines_of, spacing


class Branch(NamedTuple):
    """One of the tensors that meet in a sum or a product."""

    numbers: Tensor
    layers: frozenset[int]  #: the layers with weights that it has been through


class Numbering:
    """A table of places, as in a field. The number 0 stands for no place."""

    def __init__(self) -> None:
        self._table = torch.full((1, 5), torch.nan, dtype=torch.float64)
        self._grids: list[range] = []  # the numbers that were given out together

    def field(self, numbers: Tensor) -> Tensor:
        return self._table[numbers]

    def numbers(self, field: Tensor) -> Tensor:
        """New numbers for a field's places. Equal places get the same one."""
        rows = field.reshape(-1, 5)
        is_placed = rows.isfinite().all(dim=1)
        keys = rows[is_placed].round(decimals=4) @ torch.arange(1.0, 6.0).double().exp()
        distinct, which = keys.unique(return_inverse=True)
        added = rows.new_empty(len(distinct), 5).index_copy(0, which, rows[is_placed])
        numbers = torch.zeros(len(rows), dtype=torch.int32)
        numbers[is_placed] = len(self._table) + which.int()
        self._grids.append(range(len(self._table), len(self._table) + len(added)))
        self._table = torch.cat([self._table, added])
        return numbers.view(field.shape[:-1])

    def of_cells(self, numbers: Tensor, channels: Sequence[int]) -> Tensor:
        """One number for all of a cell's channels, or 0 if they look at places far apart."""
        numbers = compact(numbers)
        if all(numbers.shape[axis] == 1 for axis in channels):
            return numbers
        field = self.field(numbers)
        means = field.nanmean(dim=list(channels), keepdim=True)
        spread = (field - means)[..., CENTRE].abs().amax(dim=-1).nanmean()
        if not spread < 0.45 * spacing(means[..., CENTRE]):
            return numbers.new_zeros(means.shape[:-1])
        return self.numbers(means)

    def mixed(self, numbers: Tensor, axes: Sequence[int]) -> Tensor:
        """After a sum over some axes. Over a patch of cells, that acts as a convolution."""
        numbers, axes = compact(numbers), [axis % numbers.ndim for axis in axes]
        if all(numbers.shape[axis] == 1 for axis in axes):
            return numbers
        field = self.field(numbers)
        means = field.nanmean(dim=axes, keepdim=True)
        placed = means[means[..., 0].isfinite()]
        if (placed - placed[0])[:, CENTRE].abs().max() < 0.02:  # each draws on the whole image
            return numbers.new_zeros(means.shape[:-1])
        newest = int(numbers.max())
        source = next(grid for grid in self._grids if newest in grid)
        whole, used = self._table[source.start : source.stop], self.field(numbers.unique())
        for column in range(STRETCHED.start, STRETCHED.stop):
            _stretch_over(means[..., column], whole[:, column], used[:, column])
        return self.numbers(means)

    def joined(self, branches: Sequence[Branch], shape: Sequence[int]) -> Tensor:
        """Where branches meet. A gate, or attention, leaves the places as they were."""
        branches = [each for each in branches if len(branches) == 1 or each.numbers.any()]
        whole = [each for each in branches if _fills(each.numbers, shape)]
        branches = sorted(whole or branches, key=lambda each: len(each.layers))
        if not branches:
            return torch.zeros((), dtype=torch.int32)
        if all(each.numbers.equal(branches[0].numbers) for each in branches[1:]):
            return branches[0].numbers
        numbers = [compact(each.numbers) for each in branches]
        fields = self.field(torch.stack(torch.broadcast_tensors(*numbers)))
        has_shortcut = all(branches[0].layers < each.layers for each in branches[1:])
        distances = (fields - fields[0]).abs().nan_to_num()
        distance = min(distances[..., CENTRE].max(), distances[..., STRETCHED].max())
        if distance <= 0.51 * min(spacing(field[..., CENTRE]) for field in fields):
            merged = torch.where(fields[-1].isnan(), fields[0], fields[-1])
            merged[..., CENTRE] = (fields[0] if has_shortcut else fields.nanmean(0))[..., CENTRE]
            return self.numbers(merged)
        counts = [len(each.unique()) for each in numbers]
        if has_shortcut and 2 * counts[0] > max(counts):
            return numbers[0]
        finest, *others = sorted(counts, reverse=True)
        return numbers[counts.index(finest)] * (finest >= 2 * others[0] - 1)


def compact(numbers: Tensor) -> Tensor:
    """The least that broadcasts to these numbers."""
    for axis, size in enumerate(numbers.shape):
        if size > 1 and numbers.equal(numbers.narrow(axis, 0, 1).expand_as(numbers)):
            numbers = numbers.narrow(axis, 0, 1)
    return numbers


def _fills(numbers: Tensor, shape: Sequence[int]) -> bool:
    strides = (stride for stride, size in zip(numbers.stride(), shape, strict=False) if size > 1)
    return numbers.shape == tuple(shape) and all(strides)


def _stretch_over(means: Tensor, whole: Tensor, used: Tensor) -> None:
    """Spread windows over the grid that they were cut from, if no further window would fit."""
    is_placed = means.isfinite()
    lines, which = lines_of(means[is_placed])
    before, taken = lines_of(whole)[0], lines_of(used[used.isfinite()])[0]
    if min(len(lines), len(before)) > 1 and is_even(lines) and is_even(before):
        step = before[1] - before[0]
        if 0 <= (len(before) - len(taken)) * step < lines[1] - lines[0] - 0.02:
            means[is_placed] = before[0] + step * (
                (which.double() + 0.5) * len(before) / len(lines) - 0.5
            )
