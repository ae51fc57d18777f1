"""Cutting a volume into flat pictures."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor


def middle_of(volume: Tensor) -> list[int]:
    return [side // 2 for side in volume.shape[-3:]]


def peak_of(shown: Tensor) -> list[int]:
    """The highest voxel of a (D, H, W) map; the middle one if the map is constant."""
    if shown.max() == shown.min():
        return middle_of(shown)
    return [int(place) for place in np.unravel_index(int(shown.argmax()), shown.shape)]


def slice_of(values: Tensor, voxel: Sequence[int], axis: int = 0) -> Tensor:
    """From (..., D, H, W), the plane through this voxel that cuts `axis`."""
    return values.select(axis - 3, voxel[axis])


def slice_picture(volume: Tensor, voxel: Sequence[int], axis: int = 0) -> Tensor:
    """A slice of a (C, D, H, W) volume in grey, with the whole volume's range as [0, 1]."""
    volume = volume.detach().cpu().float()
    low, high = (ends[:, None, None] for ends in volume.flatten(1).aminmax(dim=1))
    scaled = (slice_of(volume, voxel, axis) - low) / (high - low).clamp(min=1e-38)
    return scaled.mean(dim=0, keepdim=True)
