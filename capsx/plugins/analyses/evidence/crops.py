"""The part of an image around a peak: to hide, and to show."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from capsx.core import CapsxError, Dataset
from capsx.plugins.analyses.evidence.result import Crop
from capsx.toolkit import reduced

CROP_SHARE = 0.2  # of each side
#: A crop of fewer pixels a side cannot be recognised, so it is shown with what surrounds it.
_SHORTEST_SHOWN = 28
_LONGEST_SHOWN = 96


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @classmethod
    def around(cls, peak: Sequence[int], size: Sequence[int], image: Sequence[int]) -> "Window":
        """Centred on the peak, but moved to lie wholly in the image."""
        top, left = (
            min(max(int(place) - side // 2, 0), whole - side)
            for place, side, whole in zip(peak, size, image, strict=True)
        )
        return cls(top, left, *size)

    def of(self, image: Tensor) -> Tensor:
        return image[..., self.top : self.top + self.height, self.left : self.left + self.width]


def crop_size(image: Sequence[int]) -> tuple[int, int]:
    height, width = (max(1, round(CROP_SHARE * side)) for side in image)
    return height, width


def crop_window(peak: Sequence[int], image: Sequence[int]) -> Window:
    return Window.around(peak, crop_size(image), image)


def crop_shapes(peaks: Sequence[Sequence[int]], image: Sequence[int]) -> Tensor:
    """(B, H, W) bool, true in each peak's crop."""
    shapes = torch.zeros(len(peaks), *image, dtype=torch.bool)
    for shape, peak in zip(shapes, peaks, strict=True):
        crop_window(peak, image).of(shape).fill_(True)
    return shapes


def shown_crop(data: Dataset, index: int, peak: Sequence[int], size: Sequence[int]) -> Crop:
    """`size` is that of the model's input."""
    hidden = crop_window(peak, size)
    sides = [
        min(max(side, _SHORTEST_SHOWN), whole) for side, whole in zip(hidden[2:], size, strict=True)
    ]
    shown = Window.around(peak, sides, size)
    pixels = _from_original(data, index, shown, size)
    if pixels is None:
        pixels = shown.of(data.batch([index])[0][0])
    outline = (
        (hidden.top - shown.top) / shown.height,
        (hidden.left - shown.left) / shown.width,
        hidden.height / shown.height,
        hidden.width / shown.width,
    )
    return Crop(reduced(pixels, _LONGEST_SHOWN).clone(), None if shown == hidden else outline)


def _from_original(data: Dataset, index: int, window: Window, size: Sequence[int]) -> Tensor | None:
    """None where the original has no more pixels there, or the window cannot be placed on it."""
    original = data.original(index).cpu()
    height, width = original.shape[1:]
    try:
        box = data.preprocessing.input_box(height, width)
    except CapsxError:  # a user's transform flips or warps
        return None
    down, across = box.height * height / size[0], box.width * width / size[1]
    placed = Window(
        round(box.top * height + window.top * down),
        round(box.left * width + window.left * across),
        round(window.height * down),
        round(window.width * across),
    )
    is_in_padding = min(placed.top, placed.left) < 0 or (
        placed.top + placed.height > height + 1 or placed.left + placed.width > width + 1
    )
    return None if down * across <= 1 or is_in_padding else placed.of(original)
