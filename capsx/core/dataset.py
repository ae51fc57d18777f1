"""The Dataset interface, and its simplest implementation."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from capsx.core.errors import CapsxError
from capsx.core.preprocessing import Preprocessing, unit_floats


class Dataset(torch.utils.data.Dataset[tuple[Tensor, int]]):
    """Labelled images: `data[i]` is a (C, H, W) float image in [0, 1] and a class index.

    A plugin's constructor takes `root` (a Path or None) and `split` ("train" or "test"), then its
    own options. It sets `classes`, and defines `__len__` and `__getitem__`.
    """

    classes: Sequence[str]
    name = "data"
    #: An image counts as correct if its label is among this many top classes.
    top_k = 1
    #: True when there are no splits, so that "train" and "test" are the same images.
    unsplit = False
    #: How many images each split has, where the reader saw them all.
    split_sizes: Mapping[str, int] = {}
    #: Files that the reader found and did not use, leaving out hidden ones.
    passed_over: Sequence[str] = ()
    #: Sentences on what the reader decided, such as which folder stands in for a split.
    notes: Sequence[str] = ()
    #: Changes to a training recipe that these images need, by recipe name.
    recipe_changes: Mapping[str, Mapping[str, Any]] = {}

    @cached_property
    def description(self) -> str:
        """How an error names it: for a plugin, with its package."""
        return self.name

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def __iter__(self) -> Iterator[tuple[Tensor, int]]:
        return (self[index] for index in range(len(self)))

    @cached_property
    def labels(self) -> Tensor:
        """(N,). Set this in the constructor where it is known without reading the images."""
        return torch.tensor([int(label) for _, label in self], dtype=torch.long)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """What turns `original(i)` into `self[i]`. A model trained on this data keeps it."""
        channels, height, width = self[0][0].shape
        return Preprocessing(channels, (height, width))

    @cached_property
    def source_indices(self) -> Tensor:
        """(N,), each image's index in the whole split, of which this may be a subset."""
        return torch.arange(len(self))

    def original(self, index: int) -> Tensor:
        """The image before any cropping or resizing."""
        return self[index][0]

    def mask(self, index: int) -> Tensor | None:
        """Where the evidence for the label truly is, (H, W) bool at the image's size."""
        return None

    def original_mask(self, index: int) -> Tensor | None:
        """The mask before any cropping or resizing. Define it if you define `original`."""
        return self.mask(index)

    def path(self, index: int) -> str | None:
        """The file that the image came from."""
        return None

    def batch(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        """(B, C, H, W) images and (B,) labels."""
        images, labels = zip(*(self[index] for index in indices), strict=True)
        pixels = unit_floats(torch.stack(images), f"The images of {self.description}")
        return pixels, torch.tensor([int(label) for label in labels])

    def batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """All images in order, `size` at a time."""
        for start in range(0, len(self), size):
            yield self.batch(range(start, min(start + size, len(self))))


class ArrayDataset(Dataset):
    """Images held in memory as (N, C, H, W), uint8 or floats in [0, 1]."""

    def __init__(self, images: Tensor, labels: Tensor, classes: Sequence[str]) -> None:
        if len(images) != len(labels):
            raise CapsxError(f"There are {len(images)} images but {len(labels)} labels.")
        if len(labels) and not 0 <= labels.min() <= labels.max() < len(classes):
            raise CapsxError(
                f"Labels run from {int(labels.min())} to {int(labels.max())}; with "
                f"{len(classes)} classes they must be from 0 to {len(classes) - 1}."
            )
        self.images, self.labels, self.classes = images, labels.long(), list(classes)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image = self.images[index]
        scaled = image / 255 if image.dtype == torch.uint8 else image.float()
        return scaled, int(self.labels[index])
