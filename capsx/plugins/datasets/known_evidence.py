"""Data sets made from digits, in which the evidence for the label is known."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from capsx.core import CapsxError, Dataset
from capsx.toolkit import derive_seed, in_range, open_dataset

_COUNTS = {"train": 16_000, "test": 2_000}


class _FromDigits(Dataset):
    """Image `i` is a fixed function of `i`, so a larger `count` only adds images."""

    def __init__(
        self,
        root: Path | None = None,
        split: Literal["train", "test"] = "train",
        source: str = "digits",
        count: int | None = None,
    ) -> None:
        self.source = open_dataset(source, root, split)
        if min(self.source.preprocessing.size) < 12 or len(self.source.labels.unique()) < 2:
            raise CapsxError(f"{source} needs two classes and 12 pixels a side to be a source.")
        self.split, self.preprocessing = split, self.source.preprocessing
        count = in_range("count", _COUNTS[split] if count is None else count, 1, 1_000_000)
        generator = torch.Generator().manual_seed(derive_seed(type(self).__name__, split))
        # Four random numbers for each image, which `compose` turns into digits and places.
        self._draws = torch.randint(2**31, (count, 4), generator=generator)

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
_PATTERNS = {
    "rows": _ROW % 2 == 0,
    "columns": _COLUMN % 2 == 0,
    "checks": (_ROW // 2 + _COLUMN // 2) % 2 == 0,
    "frame": (_ROW % 5 == 0) | (_COLUMN % 5 == 0),
}


class Planted(_FromDigits):
    """One of four 6 × 6 patterns, which is the label, stamped anywhere on an irrelevant digit.

    Args:
        source: the data set of digits.
        count: of images; by default 16,000 to train and 2,000 to test.

    Raises:
        CapsxError: the source has only one class, or is under 12 pixels a side.

    Examples:
        >>> int(Planted(count=4).mask(0).sum())
        36
    """

    classes = list(_PATTERNS)

    @cached_property
    def labels(self) -> Tensor:
        return torch.arange(len(self)) % len(self.classes)

    def compose(self, index: int) -> tuple[Tensor, tuple[slice, slice]]:
        digit, top, left, _ = self._draws[index].tolist()
        image = self.source[digit % len(self.source)][0].clone()
        top, left = top % (image.shape[1] - 5), left % (image.shape[2] - 5)
        place = (slice(top, top + 6), slice(left, left + 6))
        image[:, *place] = _PATTERNS[self.classes[self.labels[index]]]
        return image, place


class Pairs(_FromDigits):
    """A digit in one quadrant; test images have a second digit, of another class, in another.

    The mask is the labelled digit's quadrant, and a test image is correct if its label is in the
    top two. The options are those of `planted`.

    Examples:
        >>> int(Pairs(count=4).mask(0).sum())  # 14 × 14
        196
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.classes = self.source.classes
        self.top_k = 2 if self.split == "test" else 1
        self.labels = self.source.labels[self._draws[:, 0] % len(self.source)]

    def compose(self, index: int) -> tuple[Tensor, tuple[slice, slice]]:
        digit, quadrant, other_digit, further = self._draws[index].tolist()
        image = torch.zeros(self.preprocessing.shape)
        if self.split == "test":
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
