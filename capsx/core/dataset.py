"""The Dataset interface, and its simplest implementation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from capsx.core.axes import input_noun
from capsx.core.errors import CapsxError, NotApplicable
from capsx.core.preprocessing import Preprocessing, input_floats

#: What an item has in place of a class index, in data that has no labels. It is no class.
NO_LABEL = -1


class Dataset(torch.utils.data.Dataset[tuple[Tensor, int]]):
    """Labelled images: `data[i]` is a (C, H, W) float image in [0, 1] and a class index.

    It may instead be a (C, L) signal or a (C, D, H, W) volume, of any finite values.

    A plugin's constructor takes `root` (a Path or None) and `split` ("train" or "test"), then its
    own options. It sets `classes`, and defines `__len__` and `__getitem__`.
    """

    classes: Sequence[str]
    name = "data"
    #: False for images alone. Asking for `labels` is then an error, and items have -1 for a class.
    labelled = True
    #: An image counts as correct if its label is among this many top classes.
    top_k = 1
    #: True when there are no splits, so that "train" and "test" are the same images.
    unsplit = False
    #: How many images each split has, where the reader saw them all.
    split_sizes: Mapping[str, int] = {}
    #: Which split this is; empty if there are none.
    split_name = ""
    #: How to open each of the other splits, to look for copies of these images.
    other_splits: Mapping[str, Callable[[], "Dataset"]] = {}
    #: Files that the reader found and did not use, leaving out hidden ones.
    passed_over: Sequence[str] = ()
    #: Sentences on what the reader decided, such as which folder stands in for a split.
    notes: Sequence[str] = ()
    #: Each image's group, such as its patient. Folds and held-out shares never divide a group.
    groups: Sequence[str] | None = None
    #: Changes to a training recipe that these images need, by recipe name.
    recipe_changes: Mapping[str, Mapping[str, Any]] = {}

    @cached_property
    def description(self) -> str:
        """How an error names it: for a plugin, with its package."""
        return self.name

    @cached_property
    def thread_safe(self) -> bool:
        """Set it to True if `batch` may run on another thread, and draws no random numbers."""
        return False

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def __iter__(self) -> Iterator[tuple[Tensor, int]]:
        return (self[index] for index in range(len(self)))

    @cached_property
    def labels(self) -> Tensor:
        """(N,). Set this in the constructor where it is known without reading the images."""
        self.require_labels("This")
        return torch.tensor([int(label) for _, label in self], dtype=torch.long)

    def require_labels(self, work: str) -> None:
        """Raise `NotApplicable` if there are none. `work` begins its sentence, as "Training"."""
        if not self.labelled:
            raise NotApplicable(f"{work} needs labels, and {self.name} was opened without them.")

    def label_name(self, index: int) -> str | None:
        """An image's true class; None if the data has no labels."""
        return self.classes[int(self.labels[index])] if self.labelled else None

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """What turns `original(i)` into `self[i]`. A model trained on this data keeps it."""
        channels, *size = self[0][0].shape
        return Preprocessing(channels, tuple(size))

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
        """(B, C, H, W) images and (B,) labels, on the CPU wherever the items are."""
        images, labels = zip(*(self[index] for index in indices), strict=True)
        return checked_batch(self, torch.stack(images), torch.tensor(list(map(int, labels))))

    def batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """All images in order, `size` at a time."""
        for start in range(0, len(self), size):
            yield self.batch(range(start, min(start + size, len(self))))


def checked_batch(data: Dataset, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """What `batch` returns: floats in [0, 1] and class indices, on the CPU."""
    num_axes = images.ndim - 2 if images.ndim in (3, 5) else 2
    what = f"The {input_noun(num_axes)}s of {data.description}"
    return input_floats(images.cpu(), num_axes, what), labels.cpu().long()


def item_labels(data: Dataset, indices: Sequence[int]) -> Tensor:
    """What these items have beside their images."""
    if data.labelled:
        return data.labels[list(indices)]
    return torch.full((len(indices),), NO_LABEL, device="cpu")


def drop_labels(data: Dataset) -> None:
    """Make a data set of capsx's own classes unlabelled, with no way to ask for its labels."""
    data.labelled, data.classes = False, []
    vars(data).pop("labels", None)


def redefines(data: Dataset, base: type[Dataset], *methods: str) -> bool:
    """Whether a subclass of `base` has its own version of any of these methods."""
    return any(getattr(type(data), name) is not getattr(base, name) for name in methods)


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
        self.images, self.labels, self.classes = images, labels.long().cpu(), list(classes)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return _as_floats(self.images[index]), int(item_labels(self, [index]))

    @cached_property
    def thread_safe(self) -> bool:
        return not redefines(self, ArrayDataset, "__getitem__", "original", "batch")

    def batch(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        if redefines(self, ArrayDataset, "__getitem__") or not isinstance(self.images, Tensor):
            return super().batch(indices)
        rows = torch.as_tensor(indices, dtype=torch.long, device="cpu")
        # Indexing keeps a channels-last layout, under which convolutions round differently.
        images = self.images[rows].cpu().clone(memory_format=torch.contiguous_format)
        return checked_batch(self, _as_floats(images), item_labels(self, rows.tolist()))


def _as_floats(pixels: Tensor) -> Tensor:
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels.float()
