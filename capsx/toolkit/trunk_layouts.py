"""Which cell of the image each part of a network's tensor belongs to.

A shape only suggests a layout: class tokens may come before the patches or after them, and tokens
may be listed window by window. So a few cells are followed back, by their gradients, to the last
tensor whose layout is known.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from capsx.toolkit.trunk_survey import GridLayout, Size, as_grid, token_grid

#: The most class, distillation and register tokens that may go with the patches' tokens.
_MOST_EXTRA_TOKENS = 17
#: The cells that are followed back, as shares of the grid's sides. They are in no symmetry.
_FOLLOWED_CELLS = ((0.15, 0.8), (0.6, 0.3), (0.85, 0.55))


class Arrangement(NamedTuple):
    """How a tensor holds the cells of a grid."""

    layout: GridLayout
    size: Size
    first_patch: int = 0  #: how many other tokens come before the patches'

    def of(self, tensor: Tensor) -> Tensor:
        return as_grid(tensor, self.layout, self.size, self.first_patch)


class LayoutFinder:
    """Is shown the tensors that all paths from an image go through, in order."""

    def __init__(self, image: Tensor) -> None:
        self._image_size = (image.shape[2], image.shape[3])
        #: The last tensor whose cells were placed.
        self._known = (image, Arrangement("channels first", self._image_size))
        self._size: Size | None = None  # of the last grid, whether it was placed or not
        self._is_lost = False  # whether the cells of the last grid could not be placed
        self._is_rearranged = True  # whether values may have moved since the known tensor

    def note(self, shape: tuple[int, ...], may_move_values: bool) -> None:
        """Note a step on the way, whether or not it gives a grid."""
        self._is_rearranged |= may_move_values or shape != self._known[0].shape[1:]

    def arrangement_of(self, tensor: Tensor, is_on_grid: bool) -> Arrangement | None:
        """None if it is on no grid, or its cells cannot be placed.

        `is_on_grid` says that a convolution, a pool or the like gives it or reads it.
        """
        shape = tuple(tensor.shape[1:])
        found: Arrangement | None
        if is_on_grid and len(shape) == 3:
            found = Arrangement("channels first", (shape[1], shape[2]))
        elif not self._is_rearranged:
            found = self._known[1]
        elif candidates := list(self._candidates(shape)):
            self._size, found = candidates[0].size, self._confirmed(tensor, candidates)
            self._is_lost = found is None
        else:
            return None
        if found:
            self._known, self._size = (tensor, found), found.size
            self._is_lost = self._is_rearranged = False
        return found

    def note_overwritten(self, shape: tuple[int, ...], is_on_grid: bool) -> None:
        """Note a tensor that was changed in place later on, and so tells only its size."""
        if is_on_grid and len(shape) == 3:
            self._size = (shape[1], shape[2])
        elif candidate := next(self._candidates(shape), None):
            self._size = candidate.size

    def _candidates(self, shape: tuple[int, ...]) -> Iterator[Arrangement]:
        """What the shape allows, given the size of the grid before."""
        if self._size is None:  # as after a residual first block, or patches embedded as vectors
            if len(shape) == 2 and (size := token_grid(shape[0], self._image_size)):
                yield Arrangement("tokens", size)
            return
        # Transformers halve a grid by merging neighbours, with no convolution or pool.
        halved = (-(-self._size[0] // 2), -(-self._size[1] // 2))
        for size, most_extra in ((self._size, _MOST_EXTRA_TOKENS), (halved, 0)):
            if shape[1:] == size:
                yield Arrangement("channels first", size)
            if shape[:-1] == size:
                yield Arrangement("channels last", size)
            if len(shape) == 2 and 0 <= (extra := shape[0] - size[0] * size[1]) <= most_extra:
                yield from (Arrangement("tokens", size, first) for first in range(extra, -1, -1))

    def _confirmed(self, tensor: Tensor, candidates: list[Arrangement]) -> Arrangement | None:
        if [each.layout for each in candidates] == ["channels first"]:  # torch's own layout
            return candidates[0]
        for candidate in candidates:
            if all(is_in_place for is_in_place, _ in self._sources(tensor, candidate)):
                return candidate
        # Attention draws on all cells, and moves none. Only a clear move counts against it.
        known, as_known = self._known
        for candidate in [] if self._is_lost else candidates:
            is_same = candidate == as_known and known.shape[1:-1] == tensor.shape[1:-1]
            is_halved = candidate.layout == as_known.layout and candidate.size != as_known.size
            if is_same or is_halved:
                sources = self._sources(tensor, candidate)
                if all(is_in_place or not is_clear for is_in_place, is_clear in sources):
                    return candidate
        return None

    def _sources(self, tensor: Tensor, candidate: Arrangement) -> Iterator[tuple[bool, bool]]:
        """Follow a few cells back to the known tensor.

        For each, yield whether its main source lies in its place, and whether its source is clear.
        """
        known, as_known = self._known
        grid = candidate.of(tensor)
        # A layer norm would cancel a gradient that is the same for all channels.
        direction = torch.arange(1, grid.shape[1] + 1, device=grid.device).to(grid.dtype).sin()
        for shares in _FOLLOWED_CELLS:
            cell = [int(share * side) for share, side in zip(shares, candidate.size, strict=True)]
            value = (grid[0, :, cell[0], cell[1]] * direction).sum()
            (gradient,) = torch.autograd.grad(value, known, retain_graph=True)
            pull = as_known.of(gradient)[0].float().norm(dim=0)
            peak = divmod(int(pull.argmax()), pull.shape[1])
            if candidate.size == as_known.size:
                is_in_place = list(peak) == cell
            else:  # a coarser cell may draw on its neighbours' ground
                axes = zip(peak, as_known.size, cell, candidate.size, strict=True)
                is_in_place = all(
                    abs((source + 0.5) * cells / sources - (place + 0.5)) <= 1.25
                    for source, sources, place, cells in axes
                )
            merged = 1 if candidate.size == as_known.size else min(4, pull.numel())
            strongest = pull.flatten().topk(merged).values.sum()
            yield is_in_place, bool(strongest > 0.99 * pull.sum())
