"""A part of an image: as a user names it, in shares of the sides, and in whole pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from capsx.core import CapsxError

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Rectangle:
    """In pixels."""

    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


@dataclass(frozen=True)
class Region:
    """In shares of the image's width and height, from its top left corner."""

    left: float
    top: float
    right: float
    bottom: float

    def within(self, frame: Rectangle) -> Rectangle:
        """The nearest whole pixels, where `frame` is the image."""
        top, bottom = round(self.top * frame.height), round(self.bottom * frame.height)
        left, right = round(self.left * frame.width), round(self.right * frame.width)
        return Rectangle(frame.top + top, frame.left + left, bottom - top, right - left)


def read_region(given: Any) -> Region:
    """From four numbers, or from text such as "0,0,0.5,0.2"."""
    form = "left, top, right and bottom, as shares of the image from 0 to 1, such as 0,0,0.5,0.2"
    try:
        left, top, right, bottom = map(float, given.split(",") if isinstance(given, str) else given)
    except (TypeError, ValueError):
        raise CapsxError(f"shortcut_region= must be {form}, but got {given!r}.") from None
    if not all(-_ROUNDING <= edge <= 1 + _ROUNDING for edge in (left, top, right, bottom)):
        raise CapsxError(f"shortcut_region= reaches outside the image: {given!r}. Give {form}.")
    if left >= right or top >= bottom:
        raise CapsxError(f"shortcut_region= is empty: {given!r}. Give {form}.")
    return Region(left, top, right, bottom)


def places_apart(part: Rectangle, frame: Rectangle) -> np.ndarray:
    """(P, 2), the top and left of every rectangle of this size in `frame` that avoids `part`."""
    tops = frame.top + np.arange(frame.height - part.height + 1)
    lefts = frame.left + np.arange(frame.width - part.width + 1)
    is_above_or_below = np.abs(tops - part.top) >= part.height
    is_beside = np.abs(lefts - part.left) >= part.width
    rows, columns = np.nonzero(is_above_or_below[:, None] | is_beside)
    return np.column_stack([tops[rows], lefts[columns]])


def random_place(
    size: tuple[int, int], part: Rectangle, frame: Rectangle, generator: np.random.Generator
) -> Rectangle:
    """Anywhere in `part`, or centred on it along a side that is too short; and whole in `frame`."""

    def start(length: int, first: int, room: int, frame_first: int, frame_room: int) -> int:
        spare = room - length
        offset = int(generator.integers(spare + 1)) if spare >= 0 else spare // 2
        return min(max(first + offset, frame_first), frame_first + frame_room - length)

    height, width = size
    top = start(height, part.top, part.height, frame.top, frame.height)
    left = start(width, part.left, part.width, frame.left, frame.width)
    return Rectangle(top, left, height, width)
