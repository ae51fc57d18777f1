"""What a user may choose about a heatmap figure."""

import numbers
from dataclasses import dataclass
from difflib import get_close_matches

import matplotlib
from matplotlib.colors import Colormap

from capsx.core import CapsxError

COLOURS, SIGNED_COLOURS = "turbo", "bwr"
_SMALLEST_SIZE, _LARGEST_SIZE = 0.5, 20


@dataclass(frozen=True)
class Style:
    """The maps' colours and opacity, and each picture's width in inches. None is the default."""

    cmap: str | Colormap | None = None
    alpha: float | None = None
    size: float | None = None

    def __post_init__(self) -> None:
        if self.cmap is not None and not isinstance(self.cmap, Colormap):
            _check_colour_map(self.cmap)
        if not _is_within(self.alpha, 0, 1):
            raise CapsxError(f"alpha= is the maps' opacity, from 0 to 1, but got {self.alpha!r}.")
        if not _is_within(self.size, _SMALLEST_SIZE, _LARGEST_SIZE):
            raise CapsxError(
                f"size= is each picture's width in inches, from {_SMALLEST_SIZE} to "
                f"{_LARGEST_SIZE}, but got {self.size!r}."
            )

    def colours(self, signed: bool) -> str | Colormap:
        if self.cmap is not None:
            return self.cmap
        return SIGNED_COLOURS if signed else COLOURS

    def opacity(self, signed: bool) -> float:
        if self.alpha is not None:
            return float(self.alpha)
        return 0.8 if signed else 0.6


def _check_colour_map(name: object) -> None:
    if isinstance(name, str) and name in matplotlib.colormaps:
        return
    near = get_close_matches(str(name), list(matplotlib.colormaps), n=1)
    advice = f"Did you mean {near[0]}?" if near else "Try inferno, viridis or turbo."
    raise CapsxError(f"cmap= must name a colour map of Matplotlib's, but got {name!r}. {advice}")


def _is_within(value: object, low: float, high: float) -> bool:
    if value is None:
        return True
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and low <= float(value) <= high  # type: ignore[arg-type]
