"""One image at its own size, with a map laid over it and its true mask outlined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from PIL import Image
from skimage.measure import find_contours
from torch import Tensor
from torch.nn import functional

from capsx.core.heatmaps import heatmap
from capsx.core.preprocessing import Box
from capsx.drawing.figures import show_image
from capsx.drawing.large_images import BAND_ROWS, show_in_bands
from capsx.drawing.signals.lines import mark_stretches, shade_behind, show_lines
from capsx.drawing.style import Style
from capsx.drawing.volumes.slices import middle_of, peak_of, slice_of, slice_picture

#: White edged with black shows on every colour map.
OUTLINE_COLOUR, OUTLINE_WIDTH = "white", 0.8
OUTLINE_EDGE: Any = [withStroke(linewidth=1.7, foreground="black")]
_WHOLE = Box(0, 0, 1, 1)
#: Past this side, a picture is kept in bytes, and its map and outline are drawn no finer.
_LARGE_SIDE = 1024


@dataclass(frozen=True)
class Picture:
    """Boxes are in shares of the picture's height and width."""

    pixels: Tensor  #: (C, H, W) in [0, 1], or in bytes from `compact`; or a signal or a volume
    mask: Tensor | None = None  #: bool, of any size, stretched over `masked`
    seen: Box = _WHOLE  #: the part that the model saw, which its maps cover
    masked: Box = _WHOLE

    @property
    def has_outline(self) -> bool:
        return self.mask is not None and bool(self.mask.any())

    def within(self, longest: int) -> Self:
        """Reduced, if a side has more pixels than this. A signal or a volume stays whole."""
        if self.pixels.ndim != 3:
            return self
        height, width = self.pixels.shape[1:]
        scale = longest / max(height, width)
        if scale >= 1:
            return self
        size = (max(1, round(height * scale)), max(1, round(width * scale)))
        mask = None if self.mask is None else _mask_within(self.mask, longest)
        return replace(self, pixels=_resized(self.pixels, size), mask=mask)

    def sliced(self, voxel: Sequence[int], axis: int = 0) -> "Picture":
        """A volume's slice through this voxel."""
        mask = None if self.mask is None else slice_of(self.mask, voxel, axis)
        return Picture(slice_picture(self.pixels, voxel, axis), mask)

    def extent(self, box: Box) -> tuple[float, float, float, float]:
        """Left, right, bottom and top, where pixels are centred on whole numbers."""
        height, width = self.pixels.shape[1:]
        left, top = box.left * width - 0.5, box.top * height - 0.5
        return left, left + box.width * width, top + box.height * height, top


def compact(pixels: Tensor, invert: bool = False) -> Tensor:
    """(C, H, W) floats as a picture's pixels: bytes if there are many, which show no less."""
    if pixels[0].numel() <= _LARGE_SIDE**2 or len(pixels) not in (1, 3):
        return 1 - pixels if invert else pixels
    whole = torch.empty_like(pixels, dtype=torch.uint8)
    for part, rows in zip(whole.split(BAND_ROWS, 1), pixels.split(BAND_ROWS, 1), strict=True):
        part.copy_((255 * (1 - rows if invert else rows)).round().clamp(0, 255))
    return whole


def show_picture(axes: Axes, picture: Picture) -> None:
    if picture.pixels.ndim == 4:
        picture = picture.sliced(middle_of(picture.pixels))
    show_image(axes, picture.pixels)
    _outline(axes, picture)


def show_map(axes: Axes, picture: Picture, raw: Tensor, signed: bool, style: Style) -> None:
    """A map over the part of the picture that the model saw.

    A signal's lies behind its lines. Of a volume, the slice through the map's peak is drawn.
    """
    shown = scaled_map(raw, signed)
    if shown.ndim == 1:
        show_lines(axes, picture.pixels)
        shade_behind(axes, shown, signed, style)
        _outline(axes, picture)
    elif shown.ndim == 3:
        peak = peak_of(shown)
        lay_over(axes, picture.sliced(peak), slice_of(shown, peak), signed, style)
    else:
        lay_over(axes, picture, shown, signed, style)
    if shown.max() == shown.min():
        axes.text(0.5, 0.04, "constant", transform=axes.transAxes, ha="center", size=7, color="0.7")


def scaled_map(raw: Tensor, signed: bool) -> Tensor:
    """One map on the CPU, within [-1, 1] if it is signed, and else its positive part in [0, 1]."""
    raw = raw.detach().cpu()
    return raw / raw.abs().max().clamp(min=1e-38) if signed else heatmap(raw[None])[0]


def lay_over(axes: Axes, picture: Picture, shown: Tensor, signed: bool, style: Style) -> None:
    """An (H, W) map that is already scaled, over a flat picture in grey."""
    show_image(axes, _grey(picture.pixels))
    axes.set_autoscale_on(False)
    left, right, bottom, top = extent = picture.extent(picture.seen)
    height, width = bottom - top, right - left
    colours, limits = style.colours(signed), (-1 if signed else 0, 1)
    is_large = picture.pixels.dtype == torch.uint8
    scale = min(1, _LARGE_SIDE / max(height, width)) if is_large else 1
    size = (max(len(shown), round(scale * height)), max(shown.shape[1], round(scale * width)))
    values = _resized(shown[None], size)[0].numpy()
    if is_large:
        show_in_bands(axes, values, colours, limits, style.opacity(signed), extent)
    else:
        axes.imshow(
            values,
            cmap=colours,
            vmin=limits[0],
            vmax=limits[1],
            alpha=style.opacity(signed),
            extent=extent,
            interpolation="none",
        )
    _outline(axes, picture)


def _grey(pixels: Tensor) -> Tensor:
    if pixels.dtype != torch.uint8:
        return pixels.mean(dim=0, keepdim=True)
    means = (rows.float().mean(dim=0, keepdim=True) for rows in pixels.split(BAND_ROWS, 1))
    return torch.cat([mean.round().byte() for mean in means], dim=1)


def _resized(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    if pixels.shape[1:] == size:
        return pixels
    if pixels.dtype == torch.uint8:  # Pillow needs no copy in floats
        planes = (Image.fromarray(plane.numpy()) for plane in pixels)
        resized = [plane.resize(size[::-1], Image.Resampling.BILINEAR) for plane in planes]
        return torch.from_numpy(np.stack([np.asarray(plane) for plane in resized]))
    return functional.interpolate(pixels[None].float(), size, mode="bilinear", antialias=True)[0]


def _mask_within(mask: Tensor, longest: int) -> Tensor:
    """Reduced so that a cell is marked if any of its pixels is, which loses no small part."""
    scale = longest / max(mask.shape)
    if scale >= 1:
        return mask
    marked = mask.cpu().numpy()
    for axis, side in enumerate(mask.shape):
        cells = max(1, round(side * scale))
        marked = np.logical_or.reduceat(marked, np.arange(cells) * side // cells, axis=axis)
    return torch.from_numpy(marked)


def _outline(axes: Axes, picture: Picture) -> None:
    if picture.mask is None or not picture.has_outline:
        return
    if picture.mask.ndim == 1:
        mark_stretches(axes, picture.mask)
        return
    left, right, bottom, top = picture.extent(picture.masked)
    mask = _mask_within(picture.mask, _LARGE_SIDE).cpu().numpy()
    step = np.array([(right - left) / mask.shape[1], (bottom - top) / mask.shape[0]])
    # A border of zeros closes the outline of a mask that touches the edge. Matplotlib's own
    # contours would keep several copies of each mask in doubles.
    loops = [
        Path((left, top) + (points[:, ::-1] - 0.5) * step, closed=True)
        for points in find_contours(np.pad(mask, 1), 0.5)
    ]
    lines = PathCollection(
        [Path.make_compound_path(*loops)],
        facecolors="none",
        edgecolors=OUTLINE_COLOUR,
        linewidths=OUTLINE_WIDTH,
        path_effects=OUTLINE_EDGE,
    )
    axes.add_collection(lines, autolim=False)
