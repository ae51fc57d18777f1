"""Where the cells of one grid lie, and drawing the grid's values there."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from capsx.core import CellCentres
from capsx.toolkit.cells.fields import CENTRE, STRETCHED, is_even, lines_of, slopes

Size = tuple[int, int]


class Lattice(NamedTuple):
    """Cells that lie in rows and columns of the image, in whatever order."""

    lines: tuple[Tensor, Tensor]  #: the rows and the columns, ascending
    order: Tensor  #: (h, w), each cell's index in the lattice

    @classmethod
    def of(cls, places: Tensor) -> "Lattice | None":
        (rows, row), (columns, column) = lines_of(places[..., 0]), lines_of(places[..., 1])
        order = row * len(columns) + column
        has_collapsed = min(len(rows), len(columns)) < min(2, *places.shape[:2])
        if has_collapsed or len(order.unique()) != len(rows) * len(columns):
            return None
        return cls((rows, columns), order)

    @property
    def size(self) -> Size:
        return len(self.lines[0]), len(self.lines[1])

    @property
    def is_in_order(self) -> bool:
        in_order = torch.arange(self.order.numel())
        return self.order.shape == self.size and self.order.flatten().equal(in_order)

    def centres(self, lone_steps: Size = (1, 1)) -> CellCentres | None:
        """None if the rows or the columns are uneven."""
        if not all(map(is_even, self.lines)):
            return None
        top, left = (round(float(each[0]), 6) for each in self.lines)
        down, across = (
            round(float(each.diff().mean()), 6) if len(each) > 1 else lone
            for each, lone in zip(self.lines, lone_steps, strict=True)
        )
        return CellCentres((top, left), (down, across))

    def sorted(self, grids: Tensor) -> Tensor:
        """(..., h, w) values in the lattice's order. Cells in one place give their mean."""
        if self.is_in_order:
            return grids
        order = self.order.flatten()
        cells = order.argsort(stable=True).to(grids.device)
        counts = order.bincount()
        if (counts == counts[0]).all():
            return grids.flatten(-2)[..., cells].unflatten(-1, (*self.size, -1)).mean(dim=-1)
        shares = (F.one_hot(order) / counts).to(grids)
        return (grids.flatten(-2) @ shares).unflatten(-1, self.size)


@dataclass(frozen=True)
class CellPlaces:
    """Where the cells of one grid lie on an image."""

    field: Tensor  #: (h, w, 5)
    image_size: Size
    varies: bool = False  #: whether they may lie elsewhere for another image
    #: Whether a stretched grid ends with its last whole stride, and not with the image.
    ends_with_strides: bool = False

    @cached_property
    def stretched(self) -> Lattice | None:
        return Lattice.of(self.field[..., STRETCHED])

    @cached_property
    def centred(self) -> Lattice | None:
        return Lattice.of(self.field[..., CENTRE])

    @property
    def can_be_drawn(self) -> bool:
        if not self.field.isfinite().all():
            return False
        return bool(self.stretched and self.centred) or _is_smooth(self.field[..., STRETCHED])

    @cached_property
    def is_plain(self) -> bool:
        """Whether the grid is upright, and spans the image."""
        if not (self.stretched and self.stretched.is_in_order):
            return False
        axes = zip(self.stretched.lines, self.stretched.size, self.image_size, strict=True)
        return all(
            (lines + 0.5 - (torch.arange(cells) + 0.5) * pixels / cells).abs().max() < 0.01
            for lines, cells, pixels in axes
        )

    def is_like(self, other: "CellPlaces | None") -> bool:
        """Whether both grids are stretched to the same places."""
        if other is None:
            return False
        return torch.allclose(self.field[..., STRETCHED], other.field[..., STRETCHED], atol=0.01)

    def moved(self, offset: Tensor) -> "CellPlaces":
        """With the centres so many rows and columns further on."""
        return replace(self, field=self.field + F.pad(offset, (0, 3)))

    def draw(
        self, grids: Tensor, centred: bool, cubic: bool = False, evened: bool = False
    ) -> Tensor:
        """(B, K, h, w) values at the image's size. Pixels that are not seen get a map's lowest."""
        lattice = self.centred if centred else self.stretched
        grids = lattice.sorted(grids) if lattice else grids
        if evened:
            grids = _without_checkerboard(grids)
        if lattice is None:
            cells, _ = _cells_at_pixels(
                self.field[..., CENTRE if centred else STRETCHED], self.image_size
            )
            sides = torch.tensor(grids.shape[-2:])
            wanted = (2 * cells.clamp(min=0).minimum(sides - 1) + 1) / sides - 1
            wanted = wanted.flip(-1).float().to(grids).expand(len(grids), -1, -1, -1)
            mode = "bicubic" if cubic else "bilinear"
            maps = F.grid_sample(grids, wanted, mode, "border", align_corners=False)
        elif centres := self._even_centres(lattice, centred):
            maps = on_centres(grids, self.image_size, centres, cubic)
        else:
            rows, columns = (
                _weights(_between(lines, side).float().to(grids), len(lines), cubic)
                for lines, side in zip(lattice.lines, self.image_size, strict=True)
            )
            maps = rows @ grids @ columns.T
        if self.seen is None:
            return maps
        seen = self.seen.to(maps.device)
        lowest = maps.masked_fill(~seen, torch.inf).amin(dim=(-2, -1), keepdim=True)
        return torch.where(seen, maps, lowest.nan_to_num(posinf=0))

    @cached_property
    def seen(self) -> Tensor | None:
        """(H, W), the pixels that the grid covers. None if it covers all."""
        if self.is_plain:
            return None
        if self.stretched is None:
            seen = _cells_at_pixels(self.field[..., STRETCHED], self.image_size)[1]
        else:
            rows, columns = map(_covered, self.stretched.lines, self.image_size)
            seen = rows[:, None] & columns
        return None if seen.all() else seen

    def _even_centres(self, lattice: Lattice, centred: bool) -> CellCentres | None:
        if centred:
            return lattice.centres()
        found = stretched_over(self.image_size, lattice.size) if self.is_plain else None
        found = found or lattice.centres(self.image_size)
        if found and self.ends_with_strides and self.centred and (own := self.centred.centres()):
            axes = zip(found.first, found.step, own.first, own.step, strict=True)
            (top, down), (left, across) = (_by_whole_strides(*axis) for axis in axes)
            return replace(found, first=(top, left), step=(down, across))
        return found


def stretched_over(image_size: Size, grid: Size) -> CellCentres:
    down, across = image_size[0] / grid[0], image_size[1] / grid[1]
    return CellCentres(((down - 1) / 2, (across - 1) / 2), (down, across))


def on_centres(grids: Tensor, size: Size, centres: CellCentres, cubic: bool = False) -> Tensor:
    """Unlike F.interpolate, this leaves the flat borders exactly flat, so their ties stay ties."""

    def along(axis: int) -> Tensor:
        pixels = torch.arange(size[axis], device=grids.device).to(grids.dtype)
        cells = (pixels - centres.first[axis]) / centres.step[axis]
        return _weights(cells, grids.shape[axis - 2], cubic)

    return along(0) @ grids @ along(1).T


def _weights(wanted: Tensor, cells: int, cubic: bool) -> Tensor:
    """(pixels, cells), for fractional cells. Beyond the outer ones, the edge cell's value holds."""
    indices = torch.arange(-1, cells + 1, device=wanted.device).to(wanted.dtype)
    distances = (wanted.clamp(0, cells - 1)[:, None] - indices).abs()
    if not cubic:
        return (1 - distances[:, 1:-1]).relu()
    # Keys's kernel, with the constant that torch uses.
    near = (1.25 * distances - 2.25) * distances**2 + 1
    far = -0.75 * (distances - 1) * (distances - 2).clamp(max=0) ** 2
    weights = torch.where(distances <= 1, near, far)
    weights[:, 1] += weights[:, 0]
    weights[:, -2] += weights[:, -1]
    return weights[:, 1:-1]


def _without_checkerboard(grids: Tensor) -> Tensor:
    """The shortest filter that removes a period of two cells and hardly widens a peak."""
    for axis in (-2, -1):
        cells = grids.shape[axis]
        if cells > 2:
            padded = F.pad(grids.movedim(axis, -1), (2, 2, 0, 0), mode="reflect")
            taps = enumerate((-1, 4, 10, 4, -1))
            parts = [weight / 16 * padded[..., start : start + cells] for start, weight in taps]
            grids = torch.stack(parts).sum(dim=0).movedim(-1, axis)
    return grids


def _by_whole_strides(
    first: float, step: float, centre: float, stride: float
) -> tuple[float, float]:
    edge = first - step / 2
    lies_side_by_side = abs(centre - edge - stride / 2) < 0.01
    # Unpadded convolutions leave a margin on both sides, which is no dropped border.
    drops_a_border = stride < step and centre - edge < stride / 2 + 0.5
    is_same = abs(stride - step) < 1e-4
    if (lies_side_by_side or drops_a_border) and not is_same:
        return edge + stride / 2, stride
    return first, step


def _between(lines: Tensor, side: int) -> Tensor:
    """Each pixel's fractional index among uneven lines."""
    pixels = torch.arange(side).double()
    if len(lines) == 1:
        return 0 * pixels
    below = (torch.searchsorted(lines, pixels) - 1).clamp(0, len(lines) - 2)
    return below + (pixels - lines[below]) / lines.diff()[below]


def _covered(lines: Tensor, side: int) -> Tensor:
    pixels = torch.arange(side).double()
    step = float(lines.diff().median()) if len(lines) > 1 else 2.0 * side
    start, end = float(lines[0]) - step / 2, float(lines[-1]) + step / 2
    is_near = (pixels[:, None] - lines).abs().amin(dim=1) <= step
    if end - start > side - 0.01:  # as after a roll or a stride, which leave nothing out
        return is_near
    return is_near & (pixels > start - 0.01) & (pixels < end + 0.01)


def _steps(places: Tensor) -> Tensor:
    """(h, w, 2, 2): what a step down, and one across, adds to each cell's place."""
    return torch.stack([slopes(places, 0), slopes(places, 1)], dim=-1)


def _is_smooth(places: Tensor) -> bool:
    """Whether most cells lie as on a warped grid: between their neighbours, and not on a line."""
    steps = _steps(places)
    lengths = steps.norm(dim=-2)
    if not steps.det().abs().median() > 0.05 * lengths.prod(dim=-1).median():
        return False
    bends = (places.diff(n=2, dim=axis).norm(dim=-1) for axis in (0, 1))
    return all(
        not bend.numel() or bend.median() < lengths[..., axis].median() / 2
        for axis, bend in enumerate(bends)
    )


def _cells_at_pixels(places: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """Undo a warp: each pixel's fractional cell, (H, W, 2), and whether the grid covers it."""
    from scipy.spatial import KDTree  # slow to import, and few models need it

    pixels = torch.cartesian_prod(torch.arange(size[0]), torch.arange(size[1])).double()
    flat, sides = places.flatten(0, 1), torch.tensor(places.shape[:2])
    nearest = torch.from_numpy(KDTree(flat.numpy()).query(pixels.numpy())[1])
    inverses = torch.linalg.pinv(_steps(places).flatten(0, 1))
    offsets = (inverses[nearest] @ (pixels - flat[nearest])[..., None])[..., 0]
    cells = torch.stack([nearest // sides[1], nearest % sides[1]], dim=1) + offsets
    is_covered = (cells > -0.51) & (cells < sides - 0.49) & (offsets.abs() < 1.5)
    return cells.view(*size, 2), is_covered.all(dim=1).view(size)
