"""Images beside their heatmaps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from capsx.report.drawing import PictureGrid, show_image, styled
from capsx.report.fonts import drawn_names
from capsx.toolkit.maps import heatmap

COLOURS, SIGNED_COLOURS = "turbo", "bwr"
_TYPES_PER_ROW = 8


@dataclass
class Column:
    title: str
    values: Tensor  #: signed (B, H, W) maps to lay over the images, or (B, C, H, W) pictures
    signed: bool = False


def method_columns(
    method: str, raw: Tensor, signed: bool, panels: Mapping[str, Tensor]
) -> list[Column]:
    """One method's maps, followed by its panels."""
    return [Column(method, raw, signed), *(Column(title, panel) for title, panel in panels.items())]


def target_titles(classes: Sequence[str], targets: Tensor, scores: Tensor) -> list[str]:
    """For each image, the explained class and its score."""
    pairs = zip(targets.tolist(), scores.tolist(), strict=True)
    names = drawn_names(classes)
    return [f"class {names[target]}\nscore {score:.2f}" for target, score in pairs]


def overlay(axes: Axes, image: Tensor, raw: Tensor, signed: bool) -> None:
    raw = raw.detach().cpu()
    show_image(axes, image.mean(dim=0, keepdim=True))
    shown = raw / raw.abs().max().clamp(min=1e-38) if signed else heatmap(raw)
    colours, low, alpha = (SIGNED_COLOURS, -1, 0.8) if signed else (COLOURS, 0, 0.6)
    axes.imshow(shown.numpy(), cmap=colours, vmin=low, vmax=1, alpha=alpha, interpolation="nearest")
    if shown.max() == shown.min():
        axes.text(0.5, 0.04, "constant", transform=axes.transAxes, ha="center", size=7, color="0.7")


@styled
def heatmap_figure(images: Tensor, titles: Sequence[str], columns: Sequence[Column]) -> Figure:
    """A row for each image, a column for each method."""
    scales = sorted({column.signed for column in columns if column.values.ndim == 3})
    aspect = images.shape[2] / images.shape[3]
    grid = PictureGrid(len(images), len(columns) + 1, aspect, right=0.7 * len(scales) + 0.05)
    for place, title in enumerate(["image", *(column.title for column in columns)]):
        grid.title_column(place, title)
    for row, (image, title) in enumerate(zip(images, titles, strict=True)):
        grid.title_row(row, title)
        show_image(grid.cell(row, 0), image)
        for place, column in enumerate(columns, start=1):
            if column.values.ndim == 4:
                show_image(grid.cell(row, place), column.values[row])
            else:
                overlay(grid.cell(row, place), image, column.values[row], column.signed)
    for place, signed in enumerate(scales):
        _add_colour_bar(grid, len(columns) + 1.04 + 0.66 * place, signed)
    return grid.figure


def _add_colour_bar(grid: PictureGrid, column: float, signed: bool) -> None:
    if signed:
        colours, low, labels = SIGNED_COLOURS, -1, ["against", "for"]
    else:
        colours, low, labels = COLOURS, 0, ["low", "high"]
    x, y, width, height = grid.box(0, column)
    axes = grid.figure.add_axes((x, y + height / 20, width / 14, height * 0.9))
    bar = grid.figure.colorbar(ScalarMappable(Normalize(low, 1), colours), axes)
    bar.set_ticks([low, 1], labels=labels, size=7)


def rows_figure(
    images: Tensor, titles: Sequence[str], columns: Sequence[Column], rows: Sequence[int]
) -> Figure:
    """The `heatmap_figure` of some images of a batch."""
    rows = list(rows)
    shown = [replace(column, values=column.values[rows]) for column in columns]
    return heatmap_figure(images[rows], [titles[row] for row in rows], shown)


@styled
def voters_figure(
    image: Tensor, terms: Tensor, classes: Sequence[str], target: int, score: float
) -> Figure:
    """An image beside its (K, H, W) terms: a cell for each capsule type, the strongest first."""
    terms = terms.cpu()
    totals = terms.sum(dim=(1, 2))
    largest = float(terms.abs().max()) or 1
    rows, columns = math.ceil(len(terms) / _TYPES_PER_ROW), min(len(terms), _TYPES_PER_ROW) + 1
    aspect = terms.shape[1] / terms.shape[2]
    right = max(0.8, 5 - columns)  # a narrow grid needs room for the title
    grid = PictureGrid(rows, columns, aspect, left=0.1, top=0.35, right=right, caption=0.16)
    grid.title(
        f"Primary capsules' votes for class {drawn_names(classes)[target]}, score {score:.2f}"
    )
    show_image(grid.cell(0, 0, "image"), image)
    for place, kind in enumerate(totals.argsort(descending=True).tolist()):
        row, column = divmod(place, _TYPES_PER_ROW)
        axes = grid.cell(row, column + 1, f"type {kind}: {totals[kind]:+.2f}")
        picture = axes.imshow(terms[kind].numpy(), cmap=SIGNED_COLOURS, vmin=-largest, vmax=largest)
        frame = Rectangle((0, 0), 1, 1, transform=axes.transAxes, fill=False, ec="0.7")
        axes.add_patch(frame).set_clip_on(False)
    x, y, width, height = grid.box(0, columns + 0.04)
    bar = grid.figure.colorbar(picture, grid.figure.add_axes((x, y, width / 14, height)))
    bar.ax.tick_params(labelsize=7)
    return grid.figure
