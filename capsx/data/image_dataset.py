"""A data set of image files, each read only when it is asked for."""

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from capsx.core.dataset import checked_batch, item_labels, redefines
from capsx.core.preprocessing import Preprocessing
from capsx.data.file_values import file_values, fit_files
from capsx.data.folders.tree import natural_order
from capsx.data.images import read_all_prepared, read_image, read_prepared
from capsx.data.masks.prepared import prepared_mask
from capsx.data.masks.reading import read_mask
from capsx.data.pixel_range import PixelRange, Rescalable, StoredValues


def ordered_classes(names: Iterable[str]) -> list[str]:
    """Alphabetical, except that 2 comes before 10."""
    unique = set(names)
    if all(name.removeprefix("-").isdecimal() for name in unique):
        return sorted(unique, key=lambda name: (int(name), name))
    return sorted(unique, key=natural_order)


class ImageFiles(Rescalable):
    """`files` pairs each path with a class name; `masks`, if given, has each one's mask files.

    With no `classes` there are no labels, and the names in `files` are not read.
    """

    #: True where most files are known by their headers, so that one of zeros and ones may be left.
    refuses_dark_files = False
    #: True if capsx chose its size, as the commonest of its images.
    size_is_fitted = False
    #: True if a square mask is known to show the whole of its oblong image.
    stretches_masks = False

    def __init__(
        self,
        files: Sequence[tuple[Path, str]],
        classes: Sequence[str],
        preprocessing: Preprocessing,
        masks: Sequence[Sequence[Path]] | None = None,
    ) -> None:
        numbers = {name: index for index, name in enumerate(classes)}
        self._paths = [str(path.absolute()) for path, _ in files]
        self.set_masks(masks)
        self.labelled = bool(classes)
        if self.labelled:
            self.labels = torch.tensor([numbers[name] for _, name in files], dtype=torch.long)
        self.classes, self.preprocessing = list(classes), preprocessing

    def set_masks(self, masks: Sequence[Sequence[Path]] | None) -> None:
        self._masks = [[path.absolute() for path in paths] for paths in masks or ()]

    @property
    def paths(self) -> Sequence[str]:
        return self._paths

    @cached_property
    def stored_values(self) -> StoredValues:
        return file_values(self._paths)

    def fit(self, indices: Sequence[int]) -> tuple[StoredValues, PixelRange | None]:
        return fit_files([self._paths[index] for index in indices])

    def with_pixel_range(self, pixel_range: PixelRange | None) -> Self:
        data = copy.copy(self)
        data.preprocessing = dataclasses.replace(self.preprocessing, pixel_range=pixel_range)
        return data

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.prepared(index, self.preprocessing), int(item_labels(self, [index]))

    def prepared(self, index: int, preprocessing: Preprocessing) -> Tensor:
        """`preprocessing(self.original(index))`, without holding a large original in floats."""
        reads_its_own_way = redefines(self, ImageFiles, "original")
        if reads_its_own_way or preprocessing.pixel_range != self.preprocessing.pixel_range:
            return preprocessing(self.original(index))
        return read_prepared(self._paths[index], preprocessing, self.refuses_dark_files)

    @cached_property
    def thread_safe(self) -> bool:
        return not redefines(self, ImageFiles, "__getitem__", "original", "prepared", "batch")

    def batch(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        if redefines(self, ImageFiles, "__getitem__"):
            return super().batch(indices)
        rows = [int(index) for index in indices]
        images = self.prepared_batch(rows, self.preprocessing)
        return checked_batch(self, images, item_labels(self, rows))

    def prepared_batch(self, indices: list[int], preprocessing: Preprocessing) -> Tensor:
        """`prepared` for each index, stacked."""
        reads_its_own_way = redefines(self, ImageFiles, "original", "prepared")
        if reads_its_own_way or preprocessing.pixel_range != self.preprocessing.pixel_range:
            return torch.stack([self.prepared(index, preprocessing) for index in indices])
        paths = [self._paths[index] for index in indices]
        images = read_all_prepared(paths, preprocessing, self.refuses_dark_files, name_each=True)
        return torch.stack(images)

    def original(self, index: int) -> Tensor:
        pixel_range, window = self.preprocessing.pixel_range, self.preprocessing.window
        return read_image(self._paths[index], pixel_range, warn=False, window=window)

    def mask(self, index: int) -> Tensor | None:
        return prepared_mask(self, index)

    def original_mask(self, index: int) -> Tensor | None:
        if not self._masks:
            return None
        return read_mask(self._masks[index], Path(self._paths[index]), self.stretches_masks)

    def path(self, index: int) -> str | None:
        return self._paths[index]
