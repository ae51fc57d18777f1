"""The figure of explained signals or volumes, with a cell for each one's map by each method."""

from collections.abc import Callable, Sequence
from functools import partial

from matplotlib.figure import Figure
from torch import Tensor

from capsx.api.figures import verdicts
from capsx.api.figures.map_columns import Column
from capsx.core import Explanation
from capsx.drawing.cell_figures import Cell, CellColumn, cells_figure
from capsx.drawing.figures import show_image
from capsx.drawing.heatmaps import Caption
from capsx.drawing.pictures import Picture
from capsx.drawing.signals.relevance import SIGNAL_ASPECT, SIGNAL_WIDTH, SignalMaps
from capsx.drawing.style import Style
from capsx.drawing.volumes.three_slices import VOLUME_ASPECT, VOLUME_WIDTH, draw_three_slices

#: In inches. A narrower cell has no room for its labels.
_LEAST_WIDTH = 3.5


def figure_of_cells(
    maps: Sequence[Column],
    picture_for: Callable[[int, int], Picture],
    titles: Sequence[str],
    style: Style,
    with_panels: bool,
) -> Figure:
    """`picture_for(place, target)` is the input of the figure's row `place`, with that class's mask."""
    results = [column.result for column in maps]
    are_signals = results[0].images.ndim == 3
    pictures = {
        (column, place): picture_for(place, int(column.result.targets[row]))
        for column in maps
        for place, row in enumerate(column.rows)
        if row is not None
    }

    def draw_map(column: Column, cell: Cell, place: int) -> None:
        result, row = column.result, column.rows[place]
        if row is None:
            return
        picture, signed = pictures[column, place], result.explainer.signed
        if are_signals:
            signals = SignalMaps(result.explainer.map_domain, result.sample_rate, signed, style)
            signals.draw(cell, picture, result.raw[row])
        else:
            size = result.raw.shape[1:]
            spacing = result.sources[row].spacing(size) if result.sources else None
            draw_three_slices(cell, picture, result.raw[row], spacing, signed, style)

    def draw_panel(column: Column, panel: Tensor, cell: Cell, place: int) -> None:
        if (row := column.rows[place]) is not None:
            axes = cell.axes(0.05, 0.05, 0.9, 0.9)
            axes.set_axis_off()
            show_image(axes, panel[row])

    columns = []
    for column in maps:
        result = column.result
        columns.append(CellColumn(result.method, partial(draw_map, column), _captions(column)))
        for title, panel in result.panels.items() if with_panels else ():
            columns.append(CellColumn(title, partial(draw_panel, column, panel)))
    width, aspect = (SIGNAL_WIDTH, SIGNAL_ASPECT) if are_signals else (VOLUME_WIDTH, VOLUME_ASPECT)
    width = max(_LEAST_WIDTH, style.size or width)
    has_masks = any(picture.has_outline for picture in pictures.values())
    notes = ["True masks are outlined." if has_masks else "", verdicts.meaning(results)]
    return cells_figure(titles, columns, width, aspect, " ".join(filter(None, notes)))


def bias_words(result: Explanation, row: int) -> str:
    """The share of the score that the map leaves to the biases; empty if that is not known."""
    if "bias_share" not in result.extras or row in result.stand_ins:
        return ""
    explained = "lead" if result.explainer.signed else "score"
    share = float(result.extras["bias_share"][row])
    is_against = share > 1.005 and result.raw[row].sum() < 0
    balance = "; the map's sum is negative" if is_against else ""
    return f"biases carry {share:.0%} of the {explained}{balance}"


def _captions(column: Column) -> list[Caption]:
    captions = column.captions() or [Caption("", "0.25")] * len(column.rows)
    shares = ["" if row is None else bias_words(column.result, row) for row in column.rows]
    return [
        Caption("; ".join(filter(None, [caption.text, share])), caption.colour)
        for caption, share in zip(captions, shares, strict=True)
    ]
