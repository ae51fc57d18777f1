"""Data sets made from another's images, in which the evidence for the label is known."""

import copy
import dataclasses
import math
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import torch
from einops import repeat
from torch import Tensor
from torch.nn import functional as F

from capsx.core import CapsxError, Dataset
from capsx.toolkit import derive_seed, in_range, open_dataset

_COUNTS = {"train": 16_000, "validation": 2_000, "test": 2_000}
_SMALLEST_SIDE = 12
_LARGEST_SINGLE_CELL = 3


class _FromSource(Dataset):
    """Image `i` is a fixed function of `i`, so a larger `count` only adds images."""

    def __init__(
        self,
        root: Path | None = None,
        split: Literal["train", "validation", "test"] = "train",
        source: str | Path = "digits",
        count: int | None = None,
    ) -> None:
        count = in_range("count", _COUNTS[split] if count is None else count, 1, 1_000_000)
        self.source = open_dataset(source, root, split, divide=True)
        if len(self.source) == 0:
            raise CapsxError(f"The {split} split of {source} has no images.")
        if min(self.source.preprocessing.size) < _SMALLEST_SIDE:
            raise CapsxError(f"{source} needs {_SMALLEST_SIDE} pixels a side to be a source.")
        self.split = split
        # Its images are made of the source's cropped ones, and must not be cropped again.
        self.preprocessing = dataclasses.replace(self.source.preprocessing, crop=None)
        self.notes = [f"Made from {len(self.source):,} images of {source}.", *self.source.notes]
        self.passed_over = self.source.passed_over
        generator = torch.Generator().manual_seed(derive_seed(type(self).__name__, split))
        # Four random numbers for each image, which `compose` turns into pictures and places.
        self._draws = torch.randint(2**31, (count, 4), generator=generator)
        self._pictures = self._draws[:, 0] % len(self.source)
        if self.source.groups is not None:
            groups = list(self.source.groups)
            self.groups = [groups[picture] for picture in self._pictures.tolist()]

    def __len__(self) -> int:
        return len(self._draws)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.compose(index)[0], int(self.labels[index])

    def mask(self, index: int) -> Tensor:
        mask = torch.zeros(self.preprocessing.size, dtype=torch.bool)
        mask[self.compose(index)[1]] = True
        return mask

    def compose(self, index: int) -> tuple[Tensor, tuple[slice, slice]]:
        """The image, and the rows and columns that hold the evidence."""
        raise NotImplementedError


_ROW, _COLUMN = torch.meshgrid(torch.arange(6), torch.arange(6), indexing="ij")
#: Each set's patterns, of 6 × 6 cells. Settings are chosen on one set and reported on the other.
_MARKERS = {
    "default": {
        "rows": _ROW % 2 == 0,
        "columns": _COLUMN % 2 == 0,
        "checks": (_ROW // 2 + _COLUMN // 2) % 2 == 0,
        "frame": (_ROW % 5 == 0) | (_COLUMN % 5 == 0),
    },
    "validation": {
        "diagonals": (_ROW + _COLUMN) % 3 == 0,
        "dots": (_ROW % 2 == 0) & (_COLUMN % 2 == 0),
        "cross": (_ROW == _COLUMN) | (_ROW + _COLUMN == 5),
        "mesh": (_ROW % 3 == 1) | (_COLUMN % 3 == 1),
    },
}


class Planted(_FromSource):
    """One of four black and white patterns, which is the label, stamped on an irrelevant picture.

    A pattern has 6 × 6 cells of whole pixels. The marker's side is near a seventh of the image's
    shorter side: 6 pixels at 28, and 36 at 224. On large images the marker holds the pattern twice
    each way, since a frozen trunk tells coarse patterns apart poorly. With `image_size`, it is
    stamped after resizing.

    Args:
        markers: `validation` gives four other patterns, on which to choose settings.
        coarse: stamp the pattern once at any size, which makes a harder test.
        source: the name or path of the pictures, whose own labels and masks are not used. One with
            no splits is divided, so that no picture is in two.
        count: of images; by default 16,000 to train, and 2,000 to validate or to test.

    Raises:
        CapsxError: the source cannot be read or divided, or is under 12 pixels a side.

    Examples:
        >>> int(Planted(count=4).mask(0).sum())
        36
        >>> int(Planted(count=4).redrawn((224, 224)).mask(0).sum())
        1296
    """

    classes = list(_MARKERS["default"])

    def __init__(
        self,
        *arguments: Any,
        markers: Literal["default", "validation"] = "default",
        coarse: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self.coarse = coarse
        self.classes, self._patterns = list(_MARKERS[markers]), list(_MARKERS[markers].values())

    @cached_property
    def labels(self) -> Tensor:
        return torch.arange(len(self)) % len(self.classes)

    def redrawn(self, size: tuple[int, int]) -> Self:
        """The same data at another size, with sharp patterns that resizing would have blurred."""
        if min(size) < _SMALLEST_SIDE:
            raise CapsxError(
                f"{self.name} needs an image_size of {_SMALLEST_SIDE} pixels a side or more."
            )
        data = copy.copy(self)
        data.preprocessing = dataclasses.replace(self.preprocessing, size=size)
        return data

    def compose(self, index: int) -> tuple[Tensor, tuple[slice, slice]]:
        picture, top, left, _ = self._draws[index].tolist()
        image = self._background(picture % len(self.source))
        height, width = self.preprocessing.size
        pattern = self._marker(self._patterns[self.labels[index]], min(height, width))
        side = len(pattern)
        top, left = top % (height - side + 1), left % (width - side + 1)
        place = (slice(top, top + side), slice(left, left + side))
        image[:, *place] = pattern
        return image, place

    def _marker(self, pattern: Tensor, image_side: int) -> Tensor:
        cell, copies = max(1, round(image_side / 7 / len(pattern))), 1
        if cell > _LARGEST_SINGLE_CELL and not self.coarse:
            cell, copies = math.ceil(cell / 2), 2
        return repeat(pattern, "h w -> (y h a) (x w b)", y=copies, x=copies, a=cell, b=cell)

    def _background(self, index: int) -> Tensor:
        if self.preprocessing.size == self.source.preprocessing.size:
            return self.source[index][0].clone()
        resizing = dataclasses.replace(self.source.preprocessing, size=self.preprocessing.size)
        return resizing(self.source.original(index)).clone()


class Pairs(_FromSource):
    """A digit in one quadrant; test images have a second digit, of another class, in another.

    The mask is the labelled digit's quadrant, and a test image is correct if its label is in the
    top two. The options are `source` and `count`, as for `planted`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if len(self.source.labels.unique()) < 2:
            raise CapsxError(f"{self.source.name} needs two classes to be a source of pairs.")
        self.classes = self.source.classes
        self.top_k = 1 if self.split == "train" else 2
        self.labels = self.source.labels[self._pictures]
        if self.groups is None:  # a digit comes again in other quadrants, where no search finds it
            whose = f"{self.source.name} {self.split}"
            self.groups = [f"{whose} #{picture}" for picture in self._pictures.tolist()]

    def compose(self, index: int) -> tuple[Tensor, tuple[slice, slice]]:
        digit, quadrant, other_digit, further = self._draws[index].tolist()
        image = torch.zeros(self.preprocessing.shape)
        if self.split != "train":
            others = (self.source.labels != self.labels[index]).nonzero()[:, 0]
            other_quadrant = quadrant + 1 + further % 3
            self._paste(image, int(others[other_digit % len(others)]), other_quadrant)
        return image, self._paste(image, digit % len(self.source), quadrant)

    def _paste(self, image: Tensor, digit: int, quadrant: int) -> tuple[slice, slice]:
        height, width = (side // 2 for side in image.shape[1:])
        row, column = divmod(quadrant % 4, 2)
        place = (
            slice(row * height, (row + 1) * height),
            slice(column * width, (column + 1) * width),
        )
        # Most of a digit's empty border is cut off first, to keep it legible at half size.
        whole, _ = self.source[digit]
        trim_rows, trim_columns = height // 4, width // 4
        trimmed = whole[None, :, trim_rows:-trim_rows, trim_columns:-trim_columns]
        shrunk = F.interpolate(trimmed, (height, width), mode="bilinear", antialias=True)
        image[:, *place] = shrunk[0].clamp(0, 1)
        return place
