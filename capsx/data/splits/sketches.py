"""A few numbers for each signal or volume, by which its copies are known.

A thumbnail would keep only the slow part of a signal, in which unrelated ones agree. So a sketch is
a random projection of every sample. It survives rounding, but no shift, mirroring or rescaling.
Stored checkpoints depend on how it is made.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

PROJECTIONS = 24
_OF_SHAPE = PROJECTIONS - 2
#: By the number of axes. Signals are alike by chance far more often than volumes are.
_MAGNIFIED = {1: 6.0, 3: 1.0}
_VALUES_AT_ONCE = 2**23
#: The distance of two images' signatures estimates the root mean square difference of their
#: thumbnails. Up to the first, they are the same; beyond the second, they differ.
SAME, DIFFERENT = 2e-4, 0.012
#: Between the two, a copy is this much nearer than the `CROWD`th nearest of the others.
#: That keeps apart distinct images that are all faint or all alike.
_NEARER, CROWD = 0.25, 10
#: Beyond this distance, a neighbour changes no verdict.
REACH = DIFFERENT / _NEARER


def are_near(distances: np.ndarray, of_crowd: np.ndarray) -> np.ndarray:
    """Whether signatures at these distances are of copies, given that of the `CROWD`th nearest."""
    return (distances <= SAME) | (distances < np.minimum(DIFFERENT, _NEARER * of_crowd))


def reading_size(shape: Sequence[int], most: int = 256) -> int:
    """How many inputs of this (C, *S) shape to read at once. Digests of images rest on `most`."""
    return most if len(shape) == 3 else max(1, min(most, _VALUES_AT_ONCE // math.prod(shape)))


def sketches(inputs: Tensor) -> Tensor:
    """(B, PROJECTIONS) float64, whose distances are relative differences, whatever the unit."""
    values = inputs.detach().cpu().flatten(2).double()
    deviation, mean = torch.std_mean(values, dim=2, correction=0, keepdim=True)
    deviation = torch.where(deviation > 0, deviation, 1.0)
    shape = ((values - mean) / deviation).flatten(1)
    count = shape.shape[1]
    # Samples get random signs and are added up in turns, which needs no matrix as large as a volume.
    turns = F.pad(shape.mul_(_signs(count)), (0, -count % _OF_SHAPE)).unflatten(1, (-1, _OF_SHAPE))
    size, level = deviation.log().mean(dim=1), (mean / deviation).asinh().mean(dim=1)
    whole = torch.cat([turns.sum(dim=1) / math.sqrt(count), size, level], dim=1)
    return _MAGNIFIED[inputs.ndim - 2] * whole


def near_sketches(points: Tensor) -> Tensor:
    """(P, 2), the indices of sketches that are of one signal or volume."""
    from scipy.spatial import KDTree  # slow to import

    tree = KDTree(points.numpy())
    # Each is its own nearest. In a handful, the only neighbours may all be copies.
    distances, neighbours = tree.query(tree.data, CROWD + 1, distance_upper_bound=REACH)
    rows, places = are_near(distances, distances[:, -1:]).nonzero()
    return torch.from_numpy(np.stack([rows, neighbours[rows, places]], axis=1))


@lru_cache(maxsize=2)
def _signs(count: int) -> Tensor:
    frozen_stream = np.random.RandomState(0)
    return torch.from_numpy(2 * frozen_stream.randint(2, size=count, dtype=np.int8) - 1)
