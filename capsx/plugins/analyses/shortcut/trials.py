"""The two kinds of shortcut test. Each makes an image's unaltered, test and control versions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from capsx.core import CapsxError, Dataset, Preprocessing
from capsx.plugins.analyses.altered_images import generator_for
from capsx.plugins.analyses.shortcut.regions import Rectangle, Region, places_apart, random_place
from capsx.toolkit import Stamp, original_size, unit_floats


class Stamping:
    """A stamp is put on the image at its own size, and is then resized with it.

    The control covers the same pixels just as opaquely, in their own mean colour.
    """

    kind = "stamp"

    def __init__(
        self, data: Dataset, indices: np.ndarray, seed: int, stamp: Stamp, region: Region | None
    ) -> None:
        self.data, self.indices, self.seed = data, indices, seed
        self.stamp, self.region = stamp, region
        channels, *input_size = data[0][0].shape
        if len(stamp.colour) == 3 and channels not in (1, 3):
            raise CapsxError(f"The images have {channels} channels, so shortcut= must be grey.")
        frames = [self._checked_frame(index) for index in indices.tolist()]
        sides = np.median([(frame.height, frame.width) for frame in frames], axis=0)
        height, width = (np.array(stamp.visible_size) * input_size / sides).tolist()
        #: In pixels of the model's input, on an image of the median size.
        self.seen_size: tuple[float, float] = (height, width)

    def versions(self, unaltered: Tensor, index: int) -> Tensor:
        """(3, C, H, W), from the image of this index as the model receives it."""
        what = f"The images of {self.data.description}"
        image = unit_floats(self.data.original(index).cpu(), what)
        if len(image) < len(self.stamp.colour):
            image = image.expand(len(self.stamp.colour), -1, -1)
        frame = self._frame(image.shape[1:])
        part = self.region.within(frame) if self.region else frame
        generator = generator_for(self.data, index, self.seed, "stamp")
        rows, columns = random_place(self.stamp.size, part, frame, generator).slices
        covered, opacity = image[:, rows, columns], self.stamp.opacity
        neutral = (covered * opacity).sum(dim=(1, 2), keepdim=True) / opacity.sum()
        versions = [unaltered]
        for colour in (self.stamp.colour, neutral):
            altered = image.clone()
            altered[:, rows, columns] = (opacity * colour + (1 - opacity) * covered).clamp(0, 1)
            versions.append(self.data.preprocessing(altered))
        return torch.stack(versions)

    def _frame(self, size: Sequence[int]) -> Rectangle:
        """The part of an original of this size that the model sees."""
        height, width = size
        if not isinstance(self.data.preprocessing, Preprocessing):  # a user's callable
            return Rectangle(0, 0, height, width)
        box = self.data.preprocessing.kept_box(height, width)
        top, left = round(box.top * height), round(box.left * width)
        return Rectangle(top, left, round(box.height * height), round(box.width * width))

    def _checked_frame(self, index: int) -> Rectangle:
        frame, (height, width) = self._frame(original_size(self.data, index)), self.stamp.size
        if height > frame.height or width > frame.width:
            name = self.data.path(index) or f"image {int(self.data.source_indices[index])}"
            raise CapsxError(
                f"The stamp given as shortcut= is {width} pixels wide and {height} high, which is "
                f"larger than what the model sees of {name}: {frame.width} by {frame.height}. It is "
                "put on each image before that is resized, so give it at the images' own scale."
            )
        return frame


class Hiding:
    """A region of the model's input is filled with the median colour of the rest of the image.

    The control fills an equal region, at a random place that does not overlap it, with that colour.
    """

    kind = "region"

    def __init__(self, data: Dataset, indices: np.ndarray, seed: int, region: Region) -> None:
        self.data, self.indices, self.seed, self.region = data, indices, seed, region
        _, height, width = data[0][0].shape
        frame = Rectangle(0, 0, height, width)
        self._part = region.within(frame)
        if not self._part.height or not self._part.width:
            raise CapsxError(
                f"shortcut_region= holds no whole pixel of the model's input, which is {width} by "
                f"{height}. Give a larger one."
            )
        self._control_places = places_apart(self._part, frame)
        if not len(self._control_places):
            raise CapsxError(
                "shortcut_region= leaves no room for the control, an equal region that does not "
                "overlap it. Give one that is smaller, or nearer an edge."
            )
        self.seen_size: tuple[float, float] = (self._part.height, self._part.width)

    def versions(self, unaltered: Tensor, index: int) -> Tensor:
        """(3, C, H, W), from the image of this index as the model receives it."""
        is_outside = torch.ones_like(unaltered[0], dtype=torch.bool)
        is_outside[self._part.slices] = False
        neutral = unaltered[:, is_outside].median(dim=1).values[:, None, None]
        generator = generator_for(self.data, index, self.seed, "region")
        top, left = generator.choice(self._control_places).tolist()
        elsewhere = Rectangle(top, left, self._part.height, self._part.width)
        hidden, control = unaltered.clone(), unaltered.clone()
        hidden[:, *self._part.slices] = neutral
        control[:, *elsewhere.slices] = neutral
        return torch.stack([unaltered, hidden, control])
