"""Images beside their heatmaps."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from torch import Tensor

from capsx.core.axes import input_noun
from capsx.drawing.figures import TALLEST_CELL, PictureGrid, aspect_of, show_image, styled
from capsx.drawing.fonts import drawn_names
from capsx.drawing.pictures import (
    OUTLINE_COLOUR,
    OUTLINE_EDGE,
    OUTLINE_WIDTH,
    Picture,
    show_map,
    show_picture,
)
from capsx.drawing.signals.lines import MASK_COLOUR
from capsx.drawing.style import SIGNED_COLOURS, Style

#: Images up to this many pixels a side are drawn one inch wide by default, and others two.
_SMALL_IMAGE = 128
_BAR_ROOM, _BAR_WIDTH, _TEXT_LINE = 0.7, 0.07, 0.135  # inches
_MARGIN = 0.08  # inches
_SMALL_PRINT, _LETTERS_PER_INCH = 7, 17  # in points, and how many of those letters fit
_TYPES_PER_ROW = 8
_MOST_VOTER_PIXELS = 512


@dataclass(frozen=True)
class Caption:
    text: str
    colour: str


@dataclass
class MapColumn:
    title: str
    values: Tensor  #: signed (B, *S) maps to lay over the images, or (B, C, *S) pictures
    signed: bool = False
    captions: Sequence[Caption] = ()  #: one under each map, or none
    #: What each map is laid over, if not its row's picture. None leaves the cell empty.
    pictures: Sequence[Picture | None] = ()

    def holds_maps(self, num_axes: int) -> bool:
        return self.values.ndim == 1 + num_axes


def target_titles(classes: Sequence[str], targets: Tensor, scores: Tensor) -> list[str]:
    """For each image, the explained class and its score."""
    pairs = zip(targets.tolist(), scores.tolist(), strict=True)
    names = drawn_names(classes)
    return [f"class {names[target]}\nscore {score:.2f}" for target, score in pairs]


def overlay(axes: Axes, image: Tensor, raw: Tensor, signed: bool) -> None:
    show_map(axes, Picture(image), raw, signed, Style())


def heatmap_figure(
    images: Tensor,
    titles: Sequence[str],
    columns: Sequence[MapColumn],
    masks: Tensor | Sequence[Tensor | None] | None = None,
) -> Figure:
    """A row for each image, a column for each method. `masks`, (H, W) each, are outlined."""
    pairs = zip(images, [None] * len(images) if masks is None else masks, strict=True)
    pictures = [Picture(image, None if mask is None else mask.bool()) for image, mask in pairs]
    return pictures_figure(pictures, titles, columns, Style(size=1))


@styled
def pictures_figure(
    pictures: Sequence[Picture],
    titles: Sequence[str],
    columns: Sequence[MapColumn],
    style: Style,
    footnote: str = "",
) -> Figure:
    """As `heatmap_figure`, for pictures that each have their own size."""
    num_axes = pictures[0].pixels.ndim - 1
    scales = sorted({column.signed for column in columns if column.holds_maps(num_axes)})
    grid = _grid_for(pictures, titles, columns, len(scales), style, footnote)
    for place, title in enumerate([input_noun(num_axes), *(column.title for column in columns)]):
        grid.title_column(place, title)
    for row, (picture, title) in enumerate(zip(pictures, titles, strict=True)):
        grid.title_row(row, title)
        show_picture(grid.cell(row, 0), picture)
        for place, column in enumerate(columns, start=1):
            beneath = column.pictures[row] if column.pictures else picture
            if beneath is None:
                continue
            if not column.holds_maps(num_axes):
                show_image(grid.cell(row, place), column.values[row])
            else:
                show_map(grid.cell(row, place), beneath, column.values[row], column.signed, style)
            if column.captions:
                add_caption(grid, row, place, column.captions[row])
    for place, signed in enumerate(scales):
        _add_colour_bar(grid, len(columns) + 1, place, signed, style)
    if any(picture.has_outline for picture in pictures):
        _add_mask_key(grid, num_axes)
    return grid.figure


def _grid_for(
    pictures: Sequence[Picture],
    titles: Sequence[str],
    columns: Sequence[MapColumn],
    bars: int,
    style: Style,
    footnote: str,
) -> PictureGrid:
    """An empty grid, with its footnote and with room for all else."""
    sizes = [picture.pixels.shape[1:][-2:] for picture in pictures]
    aspect = min(TALLEST_CELL, max(map(aspect_of, sizes)))
    is_small = max(max(size) for size in sizes) <= _SMALL_IMAGE
    side = float(style.size or (1 if is_small else 2))
    longest_line = max(len(line) for title in titles for line in title.split("\n"))
    left, right = min(2.4, max(1.1, longest_line / 14)), _BAR_ROOM * bars + 0.05
    key_room = 0.24 if any(picture.has_outline for picture in pictures) else 0.04
    captions = [folded(caption.text, side) for column in columns for caption in column.captions]
    note = folded(footnote, left + (len(columns) + 1) * side + right - 2 * _MARGIN)
    grid = PictureGrid(
        len(pictures),
        len(columns) + 1,
        aspect,
        left=left,
        right=right,
        side=side,
        caption=max(map(height_of, captions), default=0),
        bottom=key_room + height_of(note),
        least_height=_TEXT_LINE * max(3, *(title.count("\n") + 1 for title in titles)),
        pixels=max(max(size[1], size[0] / aspect) for size in sizes) if len(sizes[0]) > 1 else None,
    )
    add_footnote(grid, note, key_room)
    return grid


def add_footnote(grid: PictureGrid, note: str, inches_up: float) -> None:
    if note:
        width, height = grid.figure.get_size_inches()
        place = (_MARGIN / width, inches_up / height)
        grid.figure.text(*place, note, va="bottom", size=_SMALL_PRINT, color="0.25")


def folded(small_print: str, inches: float) -> str:
    width = int(_LETTERS_PER_INCH * inches)
    return "\n".join(textwrap.fill(line, width) for line in small_print.splitlines())


def height_of(small_print: str) -> float:
    return _TEXT_LINE * len(small_print.splitlines())


def add_caption(grid: PictureGrid, row: int, column: int, caption: Caption) -> None:
    x, y, width, _ = grid.box(row, column)
    across, down = grid.figure.get_size_inches()
    text = folded(caption.text, width * across)
    place = (x + width / 2, y - 0.03 / down)
    grid.figure.text(*place, text, ha="center", va="top", size=_SMALL_PRINT, color=caption.colour)


def _add_colour_bar(grid: PictureGrid, column: int, place: int, signed: bool, style: Style) -> None:
    low, labels = (-1, ["against", "for"]) if signed else (0, ["low", "high"])
    x, y, _, height = grid.box(0, column)
    inch = 1 / grid.figure.get_figwidth()
    x += (0.04 + _BAR_ROOM * place) * inch
    axes = grid.figure.add_axes((x, y + height / 20, _BAR_WIDTH * inch, height * 0.9))
    bar = grid.figure.colorbar(ScalarMappable(Normalize(low, 1), style.colours(signed)), axes)
    bar.set_ticks([low, 1], labels=labels, size=7)


def _add_mask_key(grid: PictureGrid, num_axes: int) -> None:
    line = Line2D([], [], color=OUTLINE_COLOUR, lw=OUTLINE_WIDTH, path_effects=OUTLINE_EDGE)
    if num_axes == 1:
        line = Line2D([], [], color=MASK_COLOUR, lw=1, ls="--")
    # An anchor of its own keeps it in place when the figure is drawn in strips.
    place = {"bbox_to_anchor": (0, 0, 1, 1), "bbox_transform": grid.figure.transFigure}
    grid.figure.legend([line], ["true mask"], loc=(grid.box(0, 0)[0], 0), fontsize=8, **place)


@styled
def voters_figure(
    image: Tensor, terms: Tensor, classes: Sequence[str], target: int, score: float
) -> Figure:
    """An input beside its (K, *G) terms: a cell for each capsule type, the strongest first.

    A signal's terms are a strip, and a volume's are added up through its slices.
    """
    aspect, is_strip = aspect_of(terms.shape[1:]), terms.ndim == 2
    terms = terms.cpu().sum(dim=1) if terms.ndim == 4 else terms.cpu()
    terms = terms[:, None] if is_strip else terms
    totals = terms.sum(dim=(1, 2))
    largest = float(terms.abs().max()) or 1
    rows, columns = math.ceil(len(terms) / _TYPES_PER_ROW), min(len(terms), _TYPES_PER_ROW) + 1
    right = max(0.8, 5 - columns)  # a narrow grid needs room for the title
    pixels = min(image.shape[-1], _MOST_VOTER_PIXELS)
    grid = PictureGrid(
        rows, columns, aspect, left=0.1, top=0.35, right=right, caption=0.16, pixels=pixels
    )
    grid.title(
        f"Primary capsules' votes for class {drawn_names(classes)[target]}, score {score:.2f}"
    )
    show_image(grid.cell(0, 0, input_noun(image.ndim - 1)), image)
    for place, kind in enumerate(totals.argsort(descending=True).tolist()):
        row, column = divmod(place, _TYPES_PER_ROW)
        axes = grid.cell(row, column + 1, f"type {kind}: {totals[kind]:+.2f}")
        picture = axes.imshow(terms[kind].numpy(), cmap=SIGNED_COLOURS, vmin=-largest, vmax=largest)
        axes.set_aspect("auto" if is_strip else "equal")
        frame = Rectangle((0, 0), 1, 1, transform=axes.transAxes, fill=False, ec="0.7")
        axes.add_patch(frame).set_clip_on(False)
    x, y, width, height = grid.box(0, columns + 0.04)
    bar = grid.figure.colorbar(picture, grid.figure.add_axes((x, y, width / 14, height)))
    bar.ax.tick_params(labelsize=7)
    return grid.figure
