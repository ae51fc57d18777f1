"""The figure of explained signals or volumes, with a cell for each one's map by each method."""

from collections.abc import Sequence
from functools import partial

from matplotlib.figure import Figure
from torch import Tensor

from capsx.api.figures import verdicts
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
    results: Sequence[Explanation],
    rows: Sequence[int],
    pictures: Sequence[Picture],
    titles: Sequence[str],
    style: Style,
    with_panels: bool,
) -> Figure:
    """`pictures` and `titles` are those of the `rows`."""
    are_signals = results[0].images.ndim == 3

    def draw_map(result: Explanation, cell: Cell, place: int) -> None:
        row, picture, signed = rows[place], pictures[place], result.explainer.signed
        if are_signals:
            maps = SignalMaps(result.explainer.map_domain, result.sample_rate, signed, style)
            maps.draw(cell, picture, result.raw[row])
        else:
            size = result.raw.shape[1:]
            spacing = result.sources[row].spacing(size) if result.sources else None
            draw_three_slices(cell, picture, result.raw[row], spacing, signed, style)

    def draw_panel(panel: Tensor, cell: Cell, place: int) -> None:
        axes = cell.axes(0.05, 0.05, 0.9, 0.9)
        axes.set_axis_off()
        show_image(axes, panel[rows[place]])

    columns = []
    for result in results:
        columns.append(
            CellColumn(result.method, partial(draw_map, result), _captions(result, rows))
        )
        panels = result.panels if with_panels else {}
        columns += [CellColumn(title, partial(draw_panel, each)) for title, each in panels.items()]
    width, aspect = (SIGNAL_WIDTH, SIGNAL_ASPECT) if are_signals else (VOLUME_WIDTH, VOLUME_ASPECT)
    width = max(_LEAST_WIDTH, style.size or width)
    has_masks = any(picture.has_outline for picture in pictures)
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


def _captions(result: Explanation, rows: Sequence[int]) -> list[Caption]:
    checks = verdicts.captions(result, rows) or [Caption("", "0.25")] * len(rows)
    return [
        Caption("; ".join(filter(None, [check.text, bias_words(result, row)])), check.colour)
        for check, row in zip(checks, rows, strict=True)
    ]
