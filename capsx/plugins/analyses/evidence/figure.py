"""One class's groups as a figure for a paper: where each one's peaks lie, and its crops."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from capsx.plugins.analyses.evidence.result import Evidence, Group
from capsx.toolkit import PictureGrid, counted, cut_name, show_image, styled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FACTS_WIDTH, _SIDE = 2.0, 0.7  # inches
_SHORTCUT_COLOUR, _PEAK_COLOUR, _OUTLINE_COLOUR = "#cf222e", "#0b5cad", "#ff9f1a"


@styled
def evidence_figure(found: Evidence, label: int) -> "Figure":
    of_class, (height, width) = found.classes[label], found.plane_size
    groups = of_class.groups
    columns = 1 + max(3, *(len(group.crops) for group in groups))
    grid = PictureGrid(
        len(groups), columns, height / width, left=_FACTS_WIDTH, side=_SIDE, least_height=_SIDE
    )
    name = cut_name(of_class.name, label, 24)
    grid.title(f"Predicted as {name}: {counted(of_class.images, found.noun)}")
    grid.title_column(0, "peaks")
    grid.title_column(1, "crops")
    for row, group in enumerate(groups):
        peaks = grid.cell(row, 0)
        rows, across = zip(*found.dots(group), strict=True)
        peaks.plot(across, rows, ".", color=_PEAK_COLOUR, markersize=2.5, clip_on=False)
        peaks.plot(*_outline((0, 0, 1, 1), found.plane_size), "0.55", linewidth=0.6, clip_on=False)
        peaks.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
        peaks.text(
            -(_FACTS_WIDTH - 0.08) / _SIDE,
            0.5,
            _facts(group, row, found.noun),
            transform=peaks.transAxes,
            va="center",
            size=8,
            color=_SHORTCUT_COLOUR if group.shortcut else "black",
        )
        for column, crop in enumerate(group.crops.values(), start=1):
            axes = grid.cell(row, column)
            show_image(axes, crop.pixels)
            if crop.hidden and crop.pixels.ndim == 2:
                ends = _outline(crop.hidden, (1, crop.pixels.shape[1]))[0][:2]
                axes.axvspan(*ends, color=_OUTLINE_COLOUR, alpha=0.3, linewidth=0)
            elif crop.hidden:
                outline = _outline(crop.hidden, crop.pixels.shape[1:])
                axes.plot(*outline, _OUTLINE_COLOUR, linewidth=0.8, scalex=False, scaley=False)
    return grid.figure


def _facts(group: Group, number: int, noun: str) -> str:
    reliance = f"Reliance {group.reliance:z.2f}"
    if group.reliance_interval:
        reliance += " ({:z.2f} to {:z.2f})".format(*group.reliance_interval)
    lines = [
        f"Group {number + 1}{', a likely shortcut' if group.shortcut else ''}",
        f"{group.share:.0%} ({counted(len(group.members), noun)})",
        reliance,
    ]
    if group.inside_masks is not None:
        lines.append(
            f"{group.inside_masks:.0%} of peaks inside {counted(group.masked_images, 'mask')}"
        )
    return "\n".join(lines)


def _outline(box: Sequence[float], size: Sequence[int]) -> tuple[list[float], list[float]]:
    """The x and y of a box's corners, from its top, left, height and width in shares of `size`."""
    top, left, height, width = box
    across = [left, left + width, left + width, left, left]
    down = [top, top, top + height, top + height, top]
    return [x * size[1] - 0.5 for x in across], [y * size[0] - 0.5 for y in down]
