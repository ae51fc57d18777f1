"""The control that a benchmark makes from a data set's true masks."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from capsx.core import Architecture, Batch, Dataset, Explainer, NotApplicable
from capsx.data.masks.prepared import prepared_mask
from capsx.runner.keys import key_of
from capsx.runtime.progress import tracked


@dataclass(eq=False)
class MeanMask(Explainer):
    """Control: the mean of the training images' true masks, the same for every image.

    It is in no registry, since it cannot be made without a data set.
    """

    label = "mean-mask"
    control = True
    mask: Tensor  #: (*S), at the model's size

    @classmethod
    def of(cls, data: Dataset) -> "MeanMask":
        """From the masks of `data` that are not empty, read one at a time."""
        total, count = torch.zeros(data.preprocessing.shape[1:]), 0
        for index in tracked(range(len(data)), "Averaging masks"):
            mask = prepared_mask(data, index)
            if mask is not None and mask.any():
                total += mask.cpu()
                count += 1
        if not count:
            raise NotApplicable("no image besides those that are scored has a mask to average")
        return cls(total / count)

    @cached_property
    def key(self) -> str:
        return key_of(self.mask)

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        return self.mask.to(batch.images).repeat(len(batch.images), *[1] * self.mask.ndim)
