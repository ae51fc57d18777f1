"""One image at its own size, with a map laid over it and its true mask outlined."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from torch import Tensor
from torch.nn import functional

from capsx.core.heatmaps import heatmap
from capsx.core.preprocessing import Box
from capsx.drawing.figures import show_image
from capsx.drawing.style import Style

#: White edged with black shows on every colour map.
OUTLINE_COLOUR, OUTLINE_WIDTH = "white", 0.8
OUTLINE_EDGE: Any = [withStroke(linewidth=1.7, foreground="black")]
_WHOLE = Box(0, 0, 1, 1)


@dataclass(frozen=True)
class Picture:
    """Boxes are in shares of the picture's height and width."""

    pixels: Tensor  #: (C, H, W) in [0, 1]
    mask: Tensor | None = None  #: bool, of any size, stretched over `masked`
    seen: Box = _WHOLE  #: the part that the model saw, which its maps cover
    masked: Box = _WHOLE

    @property
    def has_outline(self) -> bool:
        return self.mask is not None and bool(self.mask.any())

    def within(self, longest: int) -> Self:
        """Reduced, if a side has more pixels than this."""
        height, width = self.pixels.shape[1:]
        scale = longest / max(height, width)
        if scale >= 1:
            return self
        size = (max(1, round(height * scale)), max(1, round(width * scale)))
        mask = self.mask
        if mask is not None and max(mask.shape) > longest:
            mask = functional.adaptive_max_pool2d(mask[None].float(), size)[0] > 0
        return replace(self, pixels=_resized(self.pixels, size), mask=mask)

    def extent(self, box: Box) -> tuple[float, float, float, float]:
        """Left, right, bottom and top, where pixels are centred on whole numbers."""
        height, width = self.pixels.shape[1:]
        left, top = box.left * width - 0.5, box.top * height - 0.5
        return left, left + box.width * width, top + box.height * height, top


def show_picture(axes: Axes, picture: Picture) -> None:
    show_image(axes, picture.pixels)
    _outline(axes, picture)


def show_map(axes: Axes, picture: Picture, raw: Tensor, signed: bool, style: Style) -> None:
    """An (H, W) map over the part of the picture that the model saw."""
    raw = raw.detach().cpu()
    show_image(axes, picture.pixels.mean(dim=0, keepdim=True))
    axes.set_autoscale_on(False)
    shown = raw / raw.abs().max().clamp(min=1e-38) if signed else heatmap(raw)
    if shown.max() == shown.min():
        axes.text(0.5, 0.04, "constant", transform=axes.transAxes, ha="center", size=7, color="0.7")
    left, right, bottom, top = extent = picture.extent(picture.seen)
    size = (max(len(raw), round(bottom - top)), max(raw.shape[1], round(right - left)))
    axes.imshow(
        _resized(shown[None], size)[0].numpy(),
        cmap=style.colours(signed),
        vmin=-1 if signed else 0,
        vmax=1,
        alpha=style.opacity(signed),
        extent=extent,
        interpolation="none",
    )
    _outline(axes, picture)


def _resized(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    if pixels.shape[1:] == size:
        return pixels
    return functional.interpolate(pixels[None].float(), size, mode="bilinear", antialias=True)[0]


def _outline(axes: Axes, picture: Picture) -> None:
    if picture.mask is None or not picture.has_outline:
        return
    left, right, bottom, top = picture.extent(picture.masked)
    height, width = picture.mask.shape
    # A border of zeros closes the outline of a mask that touches the edge.
    padded = np.pad(picture.mask.cpu().numpy(), 1).astype(np.float32)
    across = left + (np.arange(width + 2) - 0.5) * (right - left) / width
    down = top + (np.arange(height + 2) - 0.5) * (bottom - top) / height
    limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
    lines = axes.contour(
        across, down, padded, [0.5], colors=OUTLINE_COLOUR, linewidths=OUTLINE_WIDTH
    )
    lines.set_path_effects(OUTLINE_EDGE)
    axes.set(**limits)
