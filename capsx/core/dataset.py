"""The Dataset interface, and its simplest implementation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from capsx.core.axes import input_noun
from capsx.core.errors import CapsxError, NotApplicable
from capsx.core.preprocessing import Preprocessing, input_floats
from capsx.core.tasks.naming import task_from, task_of_labels
from capsx.core.tasks.single_label import MULTICLASS
from capsx.core.tasks.task import NO_LABEL, Task

#: An image with its class index, or with a (J,) row of labels if it may have several.
Item = tuple[Tensor, int | Tensor]


class Dataset(torch.utils.data.Dataset[Item]):
    """Labelled images: `data[i]` is a (C, H, W) float image in [0, 1] and a class index.

    It may instead be a (C, L) signal or a (C, D, H, W) volume, of any finite values.

    A plugin's constructor takes `root` (a Path or None) and `split` ("train" or "test"), then its
    own options. It sets `classes`, and defines `__len__` and `__getitem__`.
    """

    classes: Sequence[str]
    name = "data"
    #: What its labels mean. With `Multilabel()`, an item has a (J,) row in place of a class index.
    task: Task = MULTICLASS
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

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(len(self)))

    @cached_property
    def labels(self) -> Tensor:
        """(N,) or (N, J). Set this in the constructor where it is known without reading the images."""
        self.require_labels("This")
        return _stacked_labels([label for _, label in self])

    def require_labels(self, work: str) -> None:
        """Raise `NotApplicable` if there are none. `work` begins its sentence, as "Training"."""
        if not self.labelled:
            raise NotApplicable(f"{work} needs labels, and {self.name} was opened without them.")

    def label_name(self, index: int) -> str | None:
        """An image's true class; None if the data has no labels."""
        return self.task.label_name(self.labels[index], self.classes) if self.labelled else None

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
        """(B, C, H, W) images and their labels, on the CPU wherever the items are."""
        images, labels = zip(*(self[index] for index in indices), strict=True)
        return checked_batch(self, torch.stack(images), _stacked_labels(labels))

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


def item_label(data: Dataset, index: int) -> int | Tensor:
    """What one item has beside its image."""
    label = item_labels(data, [index])[0]
    return label if label.ndim else int(label)


def drop_labels(data: Dataset) -> None:
    """Make a data set of capsx's own classes unlabelled, with no way to ask for its labels."""
    data.labelled, data.classes = False, []
    vars(data).pop("labels", None)


def redefines(data: Dataset, base: type[Dataset], *methods: str) -> bool:
    """Whether a subclass of `base` has its own version of any of these methods."""
    return any(getattr(type(data), name) is not getattr(base, name) for name in methods)


class ArrayDataset(Dataset):
    """Images held in memory as (N, C, H, W), uint8 or floats in [0, 1].

    Labels are (N,) class indices. With (N, J), a column of 0 and 1 for each class, it is multilabel.
    """

    def __init__(
        self,
        images: Tensor,
        labels: Tensor,
        classes: Sequence[str],
        task: Task | str | None = None,
    ) -> None:
        if len(images) != len(labels):
            raise CapsxError(f"There are {len(images)} images but {len(labels)} labels.")
        self.images, self.classes = images, list(classes)
        self.task = task_of_labels(labels) if task is None else task_from(task)
        self.labels = self.task.checked_labels(labels, len(classes))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Item:
        return _as_floats(self.images[index]), item_label(self, index)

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


def _stacked_labels(labels: Sequence[Any]) -> Tensor:
    if len(labels) and torch.as_tensor(labels[0]).numel() > 1:
        rows = torch.stack([torch.as_tensor(label).cpu() for label in labels])
        return task_of_labels(rows).checked_labels(rows, rows.shape[-1])
    return torch.tensor([int(label) for label in labels], dtype=torch.long)
