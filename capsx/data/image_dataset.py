"""A data set of image files, each read only when it is asked for."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from capsx.core.dataset import Item, checked_batch, item_label, item_labels, redefines
from capsx.core.preprocessing import Preprocessing
from capsx.data.file_dataset import FileDataset
from capsx.data.file_values import file_values, fit_files
from capsx.data.folders.tree import natural_order
from capsx.data.images import read_all_prepared, read_image, read_prepared
from capsx.data.pixel_range import PixelRange, Rescalable, StoredValues


def ordered_classes(names: Iterable[str]) -> list[str]:
    """Alphabetical, except that 2 comes before 10."""
    unique = set(names)
    if all(name.removeprefix("-").isdecimal() for name in unique):
        return sorted(unique, key=lambda name: (int(name), name))
    return sorted(unique, key=natural_order)


class ImageFiles(FileDataset, Rescalable):
    """`files` pairs each path with a class name; `masks`, if given, has each one's mask files.

    With no `classes` there are no labels, and the names in `files` are not read.
    """

    #: True where most files are known by their headers, so that one of zeros and ones may be left.
    refuses_dark_files = False

    @cached_property
    def stored_values(self) -> StoredValues:
        return file_values(self._paths)

    def fit(self, indices: Sequence[int]) -> tuple[StoredValues, PixelRange | None]:
        return fit_files([self._paths[index] for index in indices])

    def __getitem__(self, index: int) -> Item:
        return self.prepared(index, self.preprocessing), item_label(self, index)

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
