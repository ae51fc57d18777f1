"""The small pictures on the ranking page's cards, each within a known number of bytes."""

import io
import math

import numpy as np
import torch
from einops import rearrange
from matplotlib import colormaps
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional as F

from capsx.core.heatmaps import min_max
from capsx.drawing.figures import data_uri
from capsx.drawing.style import COLOURS
from capsx.drawing.volumes.slices import middle_of, peak_of, slice_of, slice_picture

#: The longest side of a tile, in pixels. Maps are smooth, so they need fewer than pictures.
LARGEST_PICTURE, LARGEST_MAP = 224, 56
#: A picture up to this size keeps every pixel, as a PNG. A larger one becomes a JPEG.
LARGEST_EXACT = 64
#: What one JPEG may take. Decodings are blurred, so they compress better.
_GREY_BYTES, _COLOUR_BYTES, _DECODING_BYTES = 9_500, 12_000, 3_000
_QUALITIES = (90, 80, 70, 60, 45, 30)
_PNG_OVERHEAD = 250
_LEVELS = 32
#: A signal's line is drawn in black and white at this height and width, which browsers smooth.
_SIGNAL_SIZE = (176, 352)
_PALETTE = colormaps[COLOURS](np.linspace(0, 1, _LEVELS), bytes=True)[:, :3].tobytes()


class Tiles:
    """Turns the pictures and maps of (C, H, W) images into data addresses."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        channels, height, width = shape
        self.size = _within(height, width, LARGEST_PICTURE)
        self.is_exact = max(self.size) <= LARGEST_EXACT
        self._is_colour = channels == 3
        self._map_size = _within(height, width, LARGEST_MAP)

    @property
    def map_bytes(self) -> int:
        """The most that a map takes."""
        return math.prod(self._map_size) + _PNG_OVERHEAD

    def picture_bytes(self, panel: str) -> int:
        """The most that a picture takes. `panel` is a key of `Examples.pictures`."""
        if self.is_exact:
            return (3 if self._is_colour else 1) * math.prod(self.size) + _PNG_OVERHEAD
        if panel != "image":
            return _DECODING_BYTES
        return _COLOUR_BYTES if self._is_colour else _GREY_BYTES

    def picture(self, panel: str, values: Tensor) -> str:
        values = _shrunk(values, self.size)
        pixels = rearrange(values, "c h w -> h w c") if self._is_colour else values.mean(dim=0)
        image = Image.fromarray((pixels * 255).round().byte().numpy())
        return _as_png(image) if self.is_exact else _as_jpeg(image, self.picture_bytes(panel))

    def map(self, values: Tensor) -> str:
        """An (H, W) heatmap in [0, 1]."""
        # The maximum keeps a peak of a few pixels, which an average would wash out.
        return _in_colours(F.adaptive_max_pool2d(values[None], self._map_size)[0])

    def pair(self, panel: str, values: Tensor, heatmap: Tensor | None) -> tuple[str, str | None]:
        """A picture, and the map that is laid over it."""
        return self.picture(panel, values), None if heatmap is None else self.map(heatmap)


class VolumeTiles(Tiles):
    """A volume is shown by the slice through its map's peak."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__((1, *shape[-2:]))

    def pair(self, panel: str, values: Tensor, heatmap: Tensor | None) -> tuple[str, str | None]:
        voxel = middle_of(values) if heatmap is None else peak_of(heatmap)
        flat_map = None if heatmap is None else slice_of(heatmap, voxel)
        return super().pair(panel, slice_picture(values, voxel), flat_map)


class SignalTiles(Tiles):
    """A line for each channel, scaled to its own range. Matplotlib is too slow for thousands."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.size, self.is_exact = _SIGNAL_SIZE, False
        self._map_size = (1, min(shape[1], _SIGNAL_SIZE[1]))

    def picture_bytes(self, panel: str) -> int:
        return self.size[0] * (self.size[1] // 8 + 1) + _PNG_OVERHEAD

    def picture(self, panel: str, values: Tensor) -> str:
        height, width = self.size
        image = Image.new("1", (width, height), color=1)
        across = (torch.arange(values.shape[1]) + 0.5) * width / values.shape[1]
        thickness = 2 if values.shape[1] <= width else 1
        for lane, line in enumerate(min_max(values, dims=(1,))):
            down = (lane + 0.95 - 0.9 * line) * height / len(values)
            points = torch.stack([across, down], dim=1).flatten().tolist()
            ImageDraw.Draw(image).line(points, fill=0, width=thickness)
        return _as_png(image)

    def map(self, values: Tensor) -> str:
        return super().map(values[None])


def tiles_for(shape: tuple[int, ...]) -> Tiles:
    return {1: SignalTiles, 2: Tiles, 3: VolumeTiles}[len(shape) - 1](shape)


def colour_bar() -> str:
    """The maps' colours, from low to high."""
    return _in_colours(torch.linspace(0, 1, _LEVELS)[None])


def _within(height: int, width: int, longest: int) -> tuple[int, int]:
    scale = min(1, longest / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def _shrunk(image: Tensor, size: tuple[int, int]) -> Tensor:
    return F.interpolate(image[None].float(), size, mode="bicubic", antialias=True)[0].clamp(0, 1)


def _in_colours(values: Tensor) -> str:
    image = Image.fromarray((values * (_LEVELS - 1)).round().byte().numpy())
    image.putpalette(_PALETTE)
    return _as_png(image)


def _as_png(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return data_uri(buffer.getvalue())


def _as_jpeg(image: Image.Image, most_bytes: int) -> str:
    """At the best quality that fits, and at half the size if none does."""
    for quality in _QUALITIES:
        buffer = io.BytesIO()
        image.save(buffer, "jpeg", quality=quality, optimize=True)
        if buffer.tell() <= most_bytes:
            return data_uri(buffer.getvalue(), "jpeg")
    return _as_jpeg(image.reduce(2), most_bytes)
