"""Three slices through the peak of a volume's map, without the map and with it."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from torch import Tensor

from capsx.drawing.cell_figures import Cell
from capsx.drawing.pictures import Picture, lay_over, scaled_map, show_picture
from capsx.drawing.style import Style
from capsx.drawing.volumes.slices import peak_of, slice_of

#: A cell's default width in inches, and its height over its width.
VOLUME_WIDTH, VOLUME_ASPECT = 4.6, 0.62
_LEFT, _STEP, _WIDTH, _HEIGHT = 0.02, 0.29, 0.27, 0.44  # shares of the cell
_MARK_COLOUR = "#ffd92f"


@dataclass(frozen=True)
class _View:
    name: str
    left: str = ""
    right: str = ""
    top: str = ""


#: The patient's right is on the right. The letters say so, since radiologists expect the reverse.
_SCAN_VIEWS = (
    _View("axial", "L", "R", "A"),
    _View("coronal", "L", "R", "S"),
    _View("sagittal", "A", "P", "S"),
)


def _upright(values: Tensor) -> Tensor:
    """From axes that run right, to the front and up, to ones that run down, back and right."""
    return values.transpose(-3, -1).flip(-3, -2)


def draw_three_slices(
    cell: Cell,
    picture: Picture,
    raw: Tensor,
    spacing: Sequence[float] | None,
    signed: bool,
    style: Style,
) -> None:
    """`spacing` is a scan's, in millimetres. A volume that has none is drawn in its own order."""
    shown = scaled_map(raw, signed)
    peak = peak_of(shown)
    views: Sequence[_View] = [_View(f"axis {axis} at {peak[axis]}") for axis in range(3)]
    steps: Sequence[float] = (1, 1, 1)
    if spacing is not None:
        views, steps, shown = _SCAN_VIEWS, spacing[::-1], _upright(shown)
        mask = None if picture.mask is None else _upright(picture.mask)
        picture = Picture(_upright(picture.pixels), mask)
        peak = [shown.shape[0] - 1 - peak[2], shown.shape[1] - 1 - peak[1], peak[0]]
    for axis, view in enumerate(views):
        down, across = (other for other in range(3) if other != axis)
        left, plane = _LEFT + axis * _STEP, picture.sliced(peak, axis)
        plain, overlaid = (cell.axes(left, bottom, _WIDTH, _HEIGHT) for bottom in (0.48, 0.02))
        show_picture(plain, plane)
        lay_over(overlaid, plane, slice_of(shown, peak, axis), signed, style)
        for axes in (plain, overlaid):
            axes.set_aspect(steps[down] / steps[across])
            axes.set_axis_off()
        if shown.max() > shown.min():
            plain.plot(peak[across], peak[down], "+", color=_MARK_COLOUR, ms=7, mew=0.8)
            plain.set_title(view.name, size=7, pad=2)
        else:
            plain.set_title(f"{view.name}; constant map", size=7, pad=2)
        _name_sides(plain, view)
    cell.colour_bar(0.04, _HEIGHT - 0.04, signed, style)


def _name_sides(axes: Axes, view: _View) -> None:
    backing = {"fc": "black", "ec": "none", "alpha": 0.6, "pad": 0.8}
    for letter, x, y, across, up in (
        (view.left, 0.02, 0.5, "left", "center"),
        (view.right, 0.98, 0.5, "right", "center"),
        (view.top, 0.5, 0.98, "center", "top"),
    ):
        place = {"transform": axes.transAxes, "ha": across, "va": up}
        axes.text(x, y, letter, place, size=6, color="white", bbox=backing)
