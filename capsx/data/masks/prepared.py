"""Masks that are cropped and resized as their images are."""

from torch import Tensor

from capsx.core.dataset import Dataset


def prepared_mask(data: Dataset, index: int) -> Tensor | None:
    """An image's true mask at the size of `data[index]`; None if it has none."""
    original = data.original_mask(index)
    return None if original is None else data.preprocessing.reframe_mask(original)
