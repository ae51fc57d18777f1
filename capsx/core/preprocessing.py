"""How an image of any size and colour becomes a model's input."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from capsx.core.axes import input_noun, resized
from capsx.core.errors import CapsxError

_LUMA = (0.299, 0.587, 0.114)
_ROUNDING = 1e-5  # resizing leaves values such as 1.0000001


def unit_floats(pixels: Tensor, what: str) -> Tensor:
    """float32 in [0, 1], from uint8 or from floats already in that range."""
    if pixels.dtype == torch.uint8:
        return pixels / 255
    if not pixels.is_floating_point() and pixels.dtype != torch.bool:
        raise CapsxError(f"{what} must be uint8 or floats in [0, 1], got {pixels.dtype}.")
    pixels = pixels.float()
    low, high = torch.stack([pixels.min(), pixels.max()]).tolist()
    if not (math.isfinite(low) and math.isfinite(high)):
        raise CapsxError(f"{what} must be finite, but there is a NaN or an infinite value.")
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise CapsxError(
            f"{what} must be in [0, 1], but values run from {low:.3g} to {high:.3g}. Divide 0-255 "
            "values by 255, or say which are black and white with pixel_range=. A model that "
            "wants normalised input normalises inside: give capsx.wrap its mean= and std=, or its "
            "transform=, and give capsx images that are not normalised."
        )
    return pixels.clamp(0, 1) if low < 0 or high > 1 else pixels


def input_floats(values: Tensor, num_axes: int, what: str) -> Tensor:
    """float32 for a model. Images are in [0, 1]; signals and volumes have no range."""
    if num_axes == 2 or (num_axes == 3 and values.dtype == torch.uint8):
        return unit_floats(values, what)
    if values.is_complex():
        raise CapsxError(f"{what} are complex. Give their real and imaginary parts as channels.")
    values = values.float()
    if not values.isfinite().all():
        raise CapsxError(f"{what} must be finite, but there is a NaN or an infinite value.")
    return values


def central_square(side: int, height: int, width: int) -> tuple[slice, slice]:
    """Its rows and columns in an image of this size."""
    top, left = max(0, (height - side) // 2), max(0, (width - side) // 2)
    return slice(top, top + side), slice(left, left + side)


def have_same_proportions(first: Sequence[int], second: Sequence[int]) -> bool:
    return math.isclose(first[0] / first[1], second[0] / second[1], rel_tol=0.03)


class Box(NamedTuple):
    """A part of an image, in shares of its height and width."""

    top: float
    left: float
    height: float
    width: float


class DicomWindow(NamedTuple):
    """Black and white for a DICOM file with no window, as in most of the training files."""

    black: float
    white: float
    #: Most training files had no window, so a file's own is not used either.
    replaces_own: bool


@dataclass(frozen=True)
class Preprocessing:
    """Convert to `channels`, cut out a central square of `crop` pixels, resize to `size`."""

    channels: int
    size: tuple[int, ...]
    crop: int | None = None
    #: The stored values that become 0 and 1 as a file is read; None for each file kind's own.
    pixel_range: tuple[float, float] | None = None
    #: Used where there is no pixel range. Folds may differ in it, and are still of one training.
    window: DicomWindow | None = field(default=None, compare=False)
    #: False for a wrapped network, whose training may have cropped or padded an oblong image.
    stretches: bool = field(default=True, compare=False)
    #: Of signals, in hertz, if it is known.
    sample_rate: float | None = None

    def stored(self) -> dict[str, Any]:
        """Its fields for a file or a key. An unset range, window or rate is left out, as in format 1."""
        fields = asdict(self)
        del fields["stretches"]  # it changes no pixel
        for name in ("pixel_range", "window", "sample_rate"):
            if fields[name] is None:
                del fields[name]
        return fields

    def __repr__(self) -> str:
        # The keys of a run folder are made from this text, which a window has never been part of.
        shown = {name: value for name, value in self.stored().items() if name != "window"}
        fields = ", ".join(f"{name}={value!r}" for name, value in shown.items())
        return f"{type(self).__qualname__}({fields})"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.channels, *self.size)

    @property
    def num_axes(self) -> int:
        return len(self.size)

    def __call__(self, image: Tensor) -> Tensor:
        """Prepare one (C, H, W) float original. One that has the final size is cropped too."""
        if self.num_axes == 2:
            self.check_proportions(*image.shape[1:])
        elif len(image) != self.channels or (self.num_axes == 1 and image.shape != self.shape):
            # Stretching a signal would change its frequencies.
            raise CapsxError(
                f"A {input_noun(self.num_axes)} of shape {tuple(image.shape)} cannot be made into "
                f"one of {self.shape}."
            )
        return self.reframe(self._recolour(image))

    def check_proportions(self, height: int, width: int) -> None:
        """Refuse an image of this size, if it would be stretched and nobody has said to."""
        if not (self.stretches or have_same_proportions((height, width), self.size)):
            raise CapsxError(
                f"An image of {height} x {width} has other proportions than the network's input, "
                f"{self.size[0]} x {self.size[1]}, and capsx cannot know whether its training "
                "cropped, padded or stretched such images. Do that to them first. For a PyTorch "
                "module, you can instead say which with capsx.wrap(module, example, "
                'transform=your_transform), or with transform="stretch"; for a command, have the '
                "factory return that."
            )

    def at_size(self, size: tuple[int, ...]) -> "Preprocessing":
        """For the same images at another size, whatever their proportions."""
        return replace(self, size=size, stretches=True)

    def reframe(self, image: Tensor) -> Tensor:
        """Crop and resize only."""
        if self.crop:
            image = image[:, *central_square(self.crop, *image.shape[1:])]
        if image.shape[1:] == self.size:
            return image
        if self.num_axes == 1:
            return resized(image[None], self.size)[0]
        if self.num_axes == 3:
            # torch smooths only two axes at once: first each slice, and then across the slices.
            depth, height, width = self.size
            slices = F.interpolate(image, (height, width), mode="bilinear", antialias=True)
            flat = slices.flatten(2)[None]
            flat = F.interpolate(flat, (depth, height * width), mode="bilinear", antialias=True)
            return flat[0].unflatten(2, (height, width))
        return F.interpolate(image[None], self.size, mode="bilinear", antialias=True)[0].clamp(0, 1)

    def reframe_mask(self, mask: Tensor) -> Tensor:
        """An (H, W) true mask, cropped and resized as its image is."""
        coverage = self.reframe(mask[None].float())[0]
        # Relative to the peak, so that a small mask survives shrinking.
        return (coverage >= coverage.max() / 2) & (coverage > 0)

    def kept_box(self, height: int, width: int) -> Box:
        """The part of an image of this size that `reframe` keeps."""
        box = self.input_box(height, width)
        top, left = max(box.top, 0), max(box.left, 0)
        kept_height = min(box.height + box.top - top, 1 - top)
        return Box(top, left, kept_height, min(box.width + box.left - left, 1 - left))

    def input_box(self, height: int, width: int) -> Box:
        """Where the input lies on an image of this size. Padding reaches beyond the image."""
        if not self.crop:
            return Box(0, 0, 1, 1)
        rows, columns = central_square(self.crop, height, width)
        top, left = rows.start / height, columns.start / width
        return Box(top, left, min(1, self.crop / height), min(1, self.crop / width))

    def _recolour(self, image: Tensor) -> Tensor:
        if len(image) == self.channels:
            return image
        if len(image) == 1:
            return image.expand(self.channels, -1, -1)
        if (len(image), self.channels) == (3, 1):
            # Written around the red channel so that grey saved as RGB comes back bit for bit.
            red, green, blue = image
            return (red + _LUMA[1] * (green - red) + _LUMA[2] * (blue - red))[None].clamp(0, 1)
        raise CapsxError(f"Cannot turn an image of {len(image)} channels into {self.channels}.")
