"""A signal as lines, with a map behind them."""

import numpy as np
from matplotlib.axes import Axes
from torch import Tensor

from capsx.drawing.style import Style

LINE_COLOUR, MASK_COLOUR = "0.15", "#1b7837"
_LANE = 0.9  # the share of a channel's lane that its line may fill


def show_lines(axes: Axes, signal: Tensor, rate: float = 1.0) -> None:
    """A (C, N) signal. Several channels lie one under another, each scaled to its own range."""
    values = signal.detach().cpu().float().numpy()
    channels, length = values.shape
    if channels > 1:
        low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
        scaled = (values - (low + high) / 2) / np.where(high > low, high - low, 1)
        values = _LANE * scaled - np.arange(channels)[:, None]
    width = 0.8 if length <= 256 else 0.5
    axes.plot(np.arange(length) / rate, values.T, color=LINE_COLOUR, lw=width)
    axes.set_xlim(-0.5 / rate, (length - 0.5) / rate)


def shade_behind(axes: Axes, shown: Tensor, signed: bool, style: Style) -> None:
    """Colour the whole height behind the lines by a scaled (N,) map."""
    heights = axes.get_ylim()
    axes.imshow(
        shown[None].numpy(),
        cmap=style.colours(signed),
        vmin=-1 if signed else 0,
        vmax=1,
        alpha=style.opacity(signed),
        extent=(*axes.get_xlim(), *heights),
        aspect="auto",
    )


def mark_stretches(axes: Axes, mask: Tensor, rate: float = 1.0) -> None:
    """Frame each stretch of an (N,) true mask."""
    edges = np.flatnonzero(np.diff(np.pad(mask.cpu().numpy().astype(int), 1)))
    for start, stop in (edges.reshape(-1, 2) - 0.5) / rate:
        axes.axvspan(start, stop, fill=False, ec=MASK_COLOUR, lw=1, ls="--", zorder=3)
