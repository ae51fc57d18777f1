"""Masks that are cropped and resized as their images are."""

from collections.abc import Sequence

import torch
from torch import Tensor

from capsx.core.dataset import Dataset


def prepared_mask(data: Dataset, index: int) -> Tensor | None:
    """An image's true mask at the size of `data[index]`; None if it has none."""
    original = data.original_mask(index)
    if original is None:
        return None
    coverage = data.preprocessing.reframe(original[None].float())[0]
    # Relative to the peak, so that a small mask survives shrinking.
    return (coverage >= coverage.max() / 2) & (coverage > 0)


def masks_of(data: Dataset, indices: Sequence[int]) -> Tensor | None:
    """(B, H, W) true masks at the images' size; None unless every image has one."""
    masks = [prepared_mask(data, index) for index in indices]
    known = [mask for mask in masks if mask is not None]
    return torch.stack(known) if len(known) == len(masks) else None
