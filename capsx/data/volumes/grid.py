"""Where a scan's voxels lie in the patient, and how its axes are turned to one orientation."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from capsx.data.formats.stored import Refusal

MAX_VOXELS = 200_000_000
#: Two grids are one if no voxel is further from its twin than this share of a voxel.
_SAME_PLACE = 0.1


@dataclass(frozen=True, eq=False)
class Grid:
    """A file's own voxels. Upright, their axes run to the right, to the front and up (RAS)."""

    shape: tuple[int, ...]
    #: (4, 4), from a voxel's indices to millimetres towards the right, the front and the head.
    affine: np.ndarray

    def __post_init__(self) -> None:
        if min(self.shape) < 2:
            raise Refusal(f"it has {written_size(self.shape)} voxels, which is no volume")
        if math.prod(self.shape) > MAX_VOXELS:
            raise Refusal(f"it has more than {MAX_VOXELS:,} voxels; crop it or scale it down")
        if not np.isfinite(self.affine).all() or np.linalg.matrix_rank(self.affine[:3, :3]) < 3:
            raise Refusal("its header gives its voxels no valid spacing and orientation")

    @cached_property
    def _spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @cached_property
    def _order(self) -> list[int]:
        """The stored axis that is nearest to each of the patient's."""
        directions = self.affine[:3, :3] / self._spacing

        def nearness(order: tuple[int, ...]) -> tuple[float, ...]:
            # The directions themselves settle a tie, so that the stored order never does.
            turned = directions[:, order] * np.sign(directions[:, order].diagonal())
            return round(float(turned.trace()), 4), *turned.round(4).flat

        return list(max(itertools.permutations(range(3)), key=nearness))

    @cached_property
    def _reversed(self) -> tuple[int, ...]:
        """The upright axes along which the file runs the other way."""
        return tuple(axis for axis in range(3) if self.affine[axis, self._order[axis]] < 0)

    @property
    def is_stored_upright(self) -> bool:
        return self._order == [0, 1, 2] and not self._reversed

    @property
    def upright_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self._order)

    @property
    def extent(self) -> tuple[float, ...]:
        """The millimetres that it spans along each upright axis."""
        return tuple(float(self.shape[axis] * self._spacing[axis]) for axis in self._order)

    def upright(self, stored: np.ndarray) -> np.ndarray:
        """Axes are only swapped and reversed, so an oblique scan keeps its tilt."""
        return np.flip(stored.transpose(self._order), self._reversed)

    def as_stored(self, upright: np.ndarray) -> np.ndarray:
        return np.flip(upright, self._reversed).transpose(np.argsort(self._order))

    def distance_from(self, other: "Grid") -> float:
        """The most millimetres between two upright voxels of the same indices."""
        return float(np.linalg.norm(self._corners() - other._corners(), axis=-1).max())

    def coincides_with(self, other: "Grid") -> bool:
        is_near = self.distance_from(other) <= _SAME_PLACE * self._spacing.min()
        return self.upright_shape == other.upright_shape and bool(is_near)

    def _corners(self) -> np.ndarray:
        ends = np.meshgrid(*[(0, side - 1) for side in self.shape], indexing="ij")
        indices = np.stack([self.upright(each) for each in ends], axis=-1)
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3]


def written_size(sides: tuple[float, ...]) -> str:
    return " x ".join(f"{side:.4g}" for side in sides)
