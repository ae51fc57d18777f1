"""Data sets made from another's images, in which the evidence for the label is known."""

import copy
import dataclasses
import itertools
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import torch
from einops import repeat
from torch import Tensor
from torch.nn import functional as F

from capsx.core import CapsxError, Dataset, Multilabel, input_noun
from capsx.plugins.datasets import tones
from capsx.toolkit import derive_seed, in_range, open_dataset

_COUNTS = {"train": 16_000, "validation": 2_000, "test": 2_000}
#: By the number of axes, how many times fewer than `_COUNTS` are made.
_FEWER = {1: 4, 2: 1, 3: 10}
_SMALLEST_SIDE = 12
_LARGEST_SINGLE_CELL = 3
_MOST_KEPT_BYTES = 2**28
_PLACING_TRIES = 2000
_Place = tuple[slice, ...]


class _FromSource(Dataset):
    """Image `i` is a fixed function of `i`, so a larger `count` only adds images."""

    def __init__(
        self,
        root: Path | None = None,
        split: Literal["train", "validation", "test"] = "train",
        source: str | Path = "digits",
        count: int | None = None,
    ) -> None:
        if count is not None:
            in_range("count", count, 1, 1_000_000)
        self.source = self.open_source(source, root, split)
        if len(self.source) == 0:
            raise CapsxError(f"The {split} split of {source} has no images.")
        if min(self.source.preprocessing.size) < _SMALLEST_SIDE:
            unit = {1: "samples", 2: "pixels a side", 3: "voxels a side"}[self.num_axes]
            raise CapsxError(f"{source} needs {_SMALLEST_SIDE} {unit} to be a source.")
        count = count or _COUNTS[split] // _FEWER[self.num_axes]
        self.split = split
        # Its images are made of the source's cropped ones, and must not be cropped again.
        self.preprocessing = dataclasses.replace(self.source.preprocessing, crop=None)
        noun = input_noun(self.num_axes)
        self.notes = [f"Made from {len(self.source):,} {noun}s of {source}.", *self.source.notes]
        self.passed_over = self.source.passed_over
        generator = torch.Generator().manual_seed(derive_seed(type(self).__name__, split))
        # Four random numbers for each image, which `compose` turns into pictures and places.
        self._draws = torch.randint(2**31, (count, 4), generator=generator)
        self._pictures = self._draws[:, 0] % len(self.source)
        if self.source.groups is not None:
            groups = list(self.source.groups)
            self.groups = [groups[picture] for picture in self._pictures.tolist()]

    def open_source(self, source: str | Path, root: Path | None, split: str) -> Dataset:
        return open_dataset(source, root, split, divide=True)

    def group_by_picture(self) -> None:
        """For pictures that come again in a form in which no search for copies finds them."""
        if self.groups is None:
            whose = f"{self.source.name} {self.split}"
            self.groups = [f"{whose} #{picture}" for picture in self._pictures.tolist()]

    @property
    def num_axes(self) -> int:
        return self.source.preprocessing.num_axes

    def __len__(self) -> int:
        return len(self._draws)

    def __getitem__(self, index: int) -> tuple[Tensor, int | Tensor]:
        label = self.labels[index]
        return self.compose(index)[0], label if label.ndim else int(label)

    def mask(self, index: int) -> Tensor | None:
        return self._marked(self.compose(index)[1].values())

    def _marked(self, places: Iterable[_Place]) -> Tensor:
        mask = torch.zeros(self.preprocessing.size, dtype=torch.bool)
        for place in places:
            mask[place] = True
        return mask

    def compose(self, index: int) -> tuple[Tensor, dict[int, _Place]]:
        """The image, and for each of its classes the rows and columns that hold the evidence."""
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
    stamped after resizing. In a volume it is a cube, with the pattern in each of its slices.

    A signal is standardised, and a sine of one of four frequencies is added to each channel. The
    data set's `frequencies` has them, in cycles per sample. A burst has an amplitude of 2, and
    lasts a sixteenth of the signal or 12 samples. A tone has 0.4, lasts throughout, and so has no
    mask: its evidence is a frequency.

    Signals and volumes have a fifth class, `none`, with no marker. Only the training split holds
    any. Without it, a model may know one marker by the absence of the others.

    With `several`, the data is multilabel. Each marker has a place and a mask of its own, and there
    is no class `none`. Training images have from none to that many markers, for the same reason.

    Args:
        several: the number of different markers in each image, from 2 to 4.
        markers: `validation` gives four other patterns, on which to choose settings.
        coarse: stamp the pattern once at any size, which makes a harder test.
        kind: for signals, `burst` (the default) or `tone`.
        window: for a source of long recordings, as in `capsx.dataset`.
        sample_rate: for a source of signals, in hertz.
        spatial_axes: for a source whose shape does not tell.
        source: the name or path of the pictures, whose own labels and masks are not used. One with
            no splits is divided, so that no picture is in two.
        count: of images; by default 16,000 to train, and 2,000 to validate or to test.
            Signals have a quarter of that, and volumes a tenth.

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
        several: int | None = None,
        coarse: bool = False,
        kind: Literal["burst", "tone"] | None = None,
        window: int | None = None,
        sample_rate: float | None = None,
        spatial_axes: int | None = None,
        **options: Any,
    ) -> None:
        reading = {"window": window, "sample_rate": sample_rate, "spatial_axes": spatial_axes}
        self._reading = {name: value for name, value in reading.items() if value is not None}
        super().__init__(*arguments, **options)
        if kind and self.num_axes != 1:
            raise CapsxError(f"kind={kind} is for signals, which {self.source.name} does not hold.")
        self.coarse, self.markers, self.kind = coarse, markers, kind or "burst"
        self.several = None if several is None else in_range("several", several, 2, 4)
        if self.several:
            self.task = Multilabel()
        self._patterns = list(_MARKERS[markers].values())
        self._kept: dict[int, Tensor] = {}
        self._name_classes()
        if self.num_axes != 2:
            self.group_by_picture()

    def open_source(self, source: str | Path, root: Path | None, split: str) -> Dataset:
        source = _with_options(source, self._reading)
        try:
            return super().open_source(source, root, split)
        except CapsxError:
            # Labels are not used, so scans may lack them, and a class may have one recording.
            with suppress(CapsxError):
                data = super().open_source(
                    _with_options(source, {"labelled": "false"}), root, split
                )
                if data.preprocessing.num_axes != 2:
                    return data
            raise

    def _name_classes(self) -> None:
        names = list(_MARKERS[self.markers])
        if self.num_axes == 1:
            self.frequencies = tones.marker_frequencies(self.markers, *self.preprocessing.size)
            rate = self.preprocessing.sample_rate
            names = [tones.frequency_name(frequency, rate) for frequency in self.frequencies]
        self.classes = names if self.num_axes == 2 or self.several else [*names, "none"]

    @cached_property
    def labels(self) -> Tensor:
        if self.several:
            fewest = 0 if self.split == "train" else self.several
            rows = itertools.product((1, 0), repeat=len(self._patterns))
            sets = torch.tensor([row for row in rows if fewest <= sum(row) <= self.several])
            return sets[torch.arange(len(self)) % len(sets)]
        present = self.classes if self.split == "train" else self._patterns
        return torch.arange(len(self)) % len(present)

    def mask(self, index: int) -> Tensor | None:
        return None if self.kind == "tone" else super().mask(index)

    def class_mask(self, index: int, label: int) -> Tensor | None:
        """Where one class's marker is, if the image has it."""
        places = self.compose(index)[1]
        return self._marked([places[label]]) if label in places and self.kind != "tone" else None

    def redrawn(self, size: tuple[int, ...]) -> Self:
        """The same data at another size, with sharp patterns that resizing would have blurred."""
        if min(size) < _SMALLEST_SIDE:
            raise CapsxError(
                f"{self.name} needs an image_size of {_SMALLEST_SIDE} pixels a side or more."
            )
        data = copy.copy(self)
        data.preprocessing = dataclasses.replace(self.preprocessing, size=size)
        data._kept = {}
        data._name_classes()
        return data

    def compose(self, index: int) -> tuple[Tensor, dict[int, _Place]]:
        picture, *draws = self._draws[index].tolist()
        image, size = self._background(picture % len(self.source)), self.preprocessing.size
        present = self.task.present(self.labels[index][None], len(self.classes))[0]
        labels = [label for label in range(len(self._patterns)) if present[label]]
        if self.num_axes == 1:
            image, phase = tones.standardised(image), 2 * math.pi * draws[1] / 2**31
            markers = [tones.wave(self.kind, self.frequencies[j], phase, *size) for j in labels]
        else:
            markers = [self._marker(self._patterns[label], min(size)) for label in labels]
        places = self._places(draws, len(markers[0]), len(markers)) if markers else []
        low, high = image.min(), image.max()
        for marker, place in zip(markers, places, strict=True):
            if self.num_axes == 1:
                image[:, *place] += marker
            elif self.num_axes == 2 or low == high:
                image[:, *place] = marker
            else:  # a volume has no fixed black and white
                image[:, *place] = torch.where(marker, high, low)
        return image, dict(zip(labels, places, strict=True))

    def _places(self, draws: list[int], side: int, count: int) -> list[_Place]:
        """For `count` markers, which do not overlap unless they are tones."""
        size, generator = self.preprocessing.size, torch.Generator().manual_seed(draws[0])
        room = torch.tensor(size) - side + 1
        starts = torch.tensor([draws[: len(size)]] * count) % room
        for _ in range(_PLACING_TRIES):
            gaps = (starts[:, None] - starts).abs().amax(dim=2)
            if self.kind == "tone" or (gaps < side).sum() == count:  # each overlaps only itself
                return [tuple(slice(at, at + side) for at in each) for each in starts.tolist()]
            starts = torch.randint(2**31, starts.shape, generator=generator) % room
        raise CapsxError(
            f"{self.name} found no room for {count} markers at the size {size}. Give a larger "
            "source or image_size, or a lower several=."
        )

    def _marker(self, pattern: Tensor, image_side: int) -> Tensor:
        cell, copies = max(1, round(image_side / 7 / len(pattern))), 1
        if cell > _LARGEST_SINGLE_CELL and not self.coarse:
            cell, copies = math.ceil(cell / 2), 2
        return repeat(pattern, "h w -> (y h a) (x w b)", y=copies, x=copies, a=cell, b=cell)

    def _background(self, index: int) -> Tensor:
        if index in self._kept:
            return self._kept[index].clone()
        if self.preprocessing.size == self.source.preprocessing.size:
            background = self.source[index][0]
        else:
            resizing = dataclasses.replace(self.source.preprocessing, size=self.preprocessing.size)
            background = resizing(self.source.original(index))
        # A few scans serve many times each, and are slow to read.
        if self.num_axes == 3 and (len(self._kept) + 1) * background.nbytes <= _MOST_KEPT_BYTES:
            self._kept[index] = background
        return background.clone()


def _with_options(source: str | Path, options: dict[str, Any]) -> str | Path:
    for name, value in options.items():
        has_options = re.search(r":[\w-]+:?=", str(source))
        source = f"{source}{',' if has_options else ':'}{name}={value}"
    return source


class Pairs(_FromSource):
    """A digit in one quadrant; test images have a second digit, of another class, in another.

    The mask is the labelled digit's quadrant, and a test image is correct if its label is in the
    top two. The options are `source` and `count`, as for `planted`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if self.num_axes != 2:
            raise CapsxError(f"pairs is made of images, not of {input_noun(self.num_axes)}s.")
        if len(self.source.labels.unique()) < 2:
            raise CapsxError(f"{self.source.name} needs two classes to be a source of pairs.")
        if not self.source.task.rival_count(len(self.source.classes)):
            raise CapsxError(
                f"{self.source.name} needs one label an image to be a source of pairs."
            )
        self.classes = self.source.classes
        self.top_k = 1 if self.split == "train" else 2
        self.labels = self.source.labels[self._pictures]
        self.group_by_picture()

    def compose(self, index: int) -> tuple[Tensor, dict[int, _Place]]:
        digit, quadrant, other_digit, further = self._draws[index].tolist()
        image = torch.zeros(self.preprocessing.shape)
        if self.split != "train":
            others = (self.source.labels != self.labels[index]).nonzero()[:, 0]
            other_quadrant = quadrant + 1 + further % 3
            self._paste(image, int(others[other_digit % len(others)]), other_quadrant)
        place = self._paste(image, digit % len(self.source), quadrant)
        return image, {int(self.labels[index]): place}

    def _paste(self, image: Tensor, digit: int, quadrant: int) -> _Place:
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
