"""A figure with a row for each signal or volume, and a cell of several panels for each method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from capsx.drawing.figures import PictureGrid, styled
from capsx.drawing.heatmaps import Caption, add_caption, add_footnote, folded, height_of
from capsx.drawing.style import Style

_LEAST_HEIGHT = 1.0  # inches, for a row's title


@dataclass(frozen=True)
class Cell:
    """The part of a figure that shows one map."""

    figure: Figure
    box: tuple[float, float, float, float]

    def axes(self, left: float, bottom: float, width: float, height: float) -> Axes:
        """New axes, placed in shares of the cell."""
        x, y, across, up = self.box
        axes = self.figure.add_axes(
            (x + left * across, y + bottom * up, width * across, height * up)
        )
        axes.tick_params(labelsize=7, length=2, pad=1.5)
        return axes

    def colour_bar(self, bottom: float, height: float, signed: bool, style: Style) -> None:
        low, labels = (-1, ["against", "for"]) if signed else (0, ["low", "high"])
        colours = ScalarMappable(Normalize(low, 1), style.colours(signed))
        bar = self.figure.colorbar(colours, self.axes(0.89, bottom, 0.015, height))
        bar.set_ticks([low, 1], labels=labels, size=7)


@dataclass(frozen=True)
class CellColumn:
    title: str
    draw: Callable[[Cell, int], None]  #: fills the cell of a row
    captions: Sequence[Caption] = ()  #: one under each cell, or none


@styled
def cells_figure(
    titles: Sequence[str], columns: Sequence[CellColumn], width: float, aspect: float, footnote: str
) -> Figure:
    """Each cell is `width` inches wide, and `aspect` times as high."""
    longest_line = max(len(line) for title in titles for line in title.split("\n"))
    left = min(2.4, max(1.1, longest_line / 14))
    captions = [folded(caption.text, width) for column in columns for caption in column.captions]
    note = folded(footnote, left + len(columns) * width - 0.1)
    grid = PictureGrid(
        len(titles),
        len(columns),
        aspect,
        left=left,
        top=0.4,
        side=width,
        caption=max(map(height_of, captions), default=0) + 0.1,
        bottom=0.04 + height_of(note),
        least_height=_LEAST_HEIGHT,
    )
    add_footnote(grid, note, 0.04)
    for row, title in enumerate(titles):
        grid.title_row(row, title)
    for place, column in enumerate(columns):
        grid.title_column(place, column.title)
        for row in range(len(titles)):
            column.draw(Cell(grid.figure, grid.box(row, place)), row)
            if column.captions:
                add_caption(grid, row, place, column.captions[row])
    return grid.figure
