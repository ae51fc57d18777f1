"""Inputs in memory that may have an array of masks."""

import numpy as np
import torch
from torch import Tensor

from capsx.core.dataset import ArrayDataset
from capsx.data.masks.labels import marked_pixels


class MaskedArrays(ArrayDataset):
    mask_levels: np.ndarray | None = None  #: (N, *S), as they are stored

    def mask(self, index: int) -> Tensor | None:
        if self.mask_levels is None:
            return None
        name = f"Mask {index} of {self.name}"
        return torch.from_numpy(marked_pixels(self.mask_levels[index], name))
