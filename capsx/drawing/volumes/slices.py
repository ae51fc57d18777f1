"""Cutting a volume into flat pictures."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

#: The percentiles that are black and white, and the most voxels a side that they are taken from.
_PERCENTILES, _MOST_SAMPLED = (0.5, 99.5), 100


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
    """A slice of a (C, D, H, W) volume in grey. All slices of a volume have one scale."""
    shades = []
    for channel in volume.detach().cpu().float():
        black, white = _shown_range(channel.numpy())
        shades.append(((slice_of(channel, voxel, axis) - black) / (white - black or 1)).clamp(0, 1))
    return torch.stack(shades).mean(dim=0, keepdim=True)


def _shown_range(values: np.ndarray) -> tuple[float, float]:
    """A few bright voxels, as of a vessel, must not darken all the rest."""
    sample = values[tuple(slice(None, None, 1 + side // _MOST_SAMPLED) for side in values.shape)]
    black, white = np.percentile(sample, _PERCENTILES).tolist()
    return (black, white) if black < white else (float(values.min()), float(values.max()))
