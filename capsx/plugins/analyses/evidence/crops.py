"""The part of an image around a peak: to hide, and to show."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from capsx.core import CapsxError, Dataset
from capsx.plugins.analyses.evidence.result import Crop
from capsx.toolkit import reduced, slice_picture

CROP_SHARE = 0.2  # of each side
#: A crop of fewer pixels a side cannot be recognised, so it is shown with what surrounds it.
_SHORTEST_SHOWN, _SHORTEST_SHOWN_SIGNAL = 28, 256
_LONGEST_SHOWN = 96


class Window(NamedTuple):
    starts: tuple[int, ...]
    sides: tuple[int, ...]

    @classmethod
    def around(cls, peak: Sequence[int], size: Sequence[int], image: Sequence[int]) -> "Window":
        """Centred on the peak, but moved to lie wholly in the image."""
        starts = (
            min(max(int(place) - side // 2, 0), whole - side)
            for place, side, whole in zip(peak, size, image, strict=True)
        )
        return cls(tuple(starts), tuple(size))

    def of(self, image: Tensor) -> Tensor:
        spans = [slice(start, start + side) for start, side in zip(*self, strict=True)]
        return image[(slice(None),) * (image.ndim - len(spans)) + tuple(spans)]

    def box_in(self, shown: "Window") -> tuple[float, float, float, float]:
        """Top, left, height and width, in shares of a picture of `shown`."""
        spans = [
            ((start - origin) / whole, side / whole)
            for start, side, origin, whole in zip(*self, *shown, strict=True)
        ]
        (top, height), (left, width) = [(0.0, 1.0), *spans][-2:]  # a signal's has the whole height
        return top, left, height, width


def crop_size(image: Sequence[int]) -> tuple[int, ...]:
    return tuple(max(1, round(CROP_SHARE * side)) for side in image)


def crop_window(peak: Sequence[int], image: Sequence[int]) -> Window:
    return Window.around(peak, crop_size(image), image)


def crop_shapes(peaks: Sequence[Sequence[int]], image: Sequence[int]) -> Tensor:
    """(B, *S) bool, true in each peak's crop."""
    shapes = torch.zeros(len(peaks), *image, dtype=torch.bool)
    for shape, peak in zip(shapes, peaks, strict=True):
        crop_window(peak, image).of(shape).fill_(True)
    return shapes


def shown_crop(data: Dataset, index: int, peak: Sequence[int], size: Sequence[int]) -> Crop:
    """`size` is that of the model's input. A volume's crop is of the slice through its peak."""
    hidden = crop_window(peak, size)
    shortest = _SHORTEST_SHOWN_SIGNAL if len(size) == 1 else _SHORTEST_SHOWN
    sides = [
        min(max(side, shortest), whole) for side, whole in zip(hidden.sides, size, strict=True)
    ]
    shown = Window.around(peak, sides, size)
    pixels = _from_original(data, index, shown, size) if len(size) == 2 else None
    if pixels is None:
        whole = data.batch([index])[0][0]
        if len(size) == 3:
            pixels = Window(shown.starts[1:], shown.sides[1:]).of(slice_picture(whole, peak))
        else:
            pixels = shown.of(whole)
    outline = None if shown == hidden else hidden.box_in(shown)
    return Crop(reduced(pixels, _LONGEST_SHOWN).clone(), outline)


def _from_original(data: Dataset, index: int, window: Window, size: Sequence[int]) -> Tensor | None:
    """None where the original has no more pixels there, or the window cannot be placed on it."""
    original = data.original(index).cpu()
    height, width = original.shape[1:]
    try:
        box = data.preprocessing.input_box(height, width)
    except CapsxError:  # a user's transform flips or warps
        return None
    down, across = box.height * height / size[0], box.width * width / size[1]
    top = round(box.top * height + window.starts[0] * down)
    left = round(box.left * width + window.starts[1] * across)
    rows, columns = round(window.sides[0] * down), round(window.sides[1] * across)
    if down * across <= 1:
        return None
    is_in_padding = min(top, left) < 0 or top + rows > height + 1 or left + columns > width + 1
    return None if is_in_padding else Window((top, left), (rows, columns)).of(original)
