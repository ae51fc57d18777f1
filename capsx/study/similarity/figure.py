"""A row for each image, with its neighbours beside it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from capsx.core import input_noun
from capsx.drawing.figures import TALLEST_CELL, PictureGrid, aspect_of, styled
from capsx.drawing.pictures import Picture, show_picture
from capsx.drawing.style import Style

MOST_DRAWN = 10
_SMALL_IMAGE = 128  # pixels
_FONT_SIZE, _LINE = 7.5, 9.5  # points
_CHARACTERS_PER_INCH = 16
_OTHER_LABEL = "#d55e00"


@dataclass(frozen=True)
class Card:
    picture: Picture
    lines: Sequence[str]
    marks: Sequence[str]  #: further lines, in bold
    has_other_label: bool = False  #: than the class that is explained


@styled
def neighbours_figure(rows: Sequence[Sequence[Card]], are_trained: bool, style: Style) -> Figure:
    """Each row starts with the given image. `are_trained`: all the others are training images."""
    cards = [card for row in rows for card in row]
    sizes = [card.picture.pixels.shape[1:][-2:] for card in cards]
    num_axes = cards[0].picture.pixels.ndim - 1
    noun, are_lines = input_noun(num_axes), num_axes == 1
    # The median, so that one tall picture does not stretch every row.
    aspect = min(TALLEST_CELL, statistics.median(map(aspect_of, sizes)))
    side = style.size or (1.0 if max(map(max, sizes)) <= _SMALL_IMAGE and not are_lines else 1.5)
    has_key = any(card.has_other_label for card in cards)
    grid = PictureGrid(
        len(rows),
        len(rows[0]),
        aspect,
        left=0.08,
        top=0.3,
        right=max(0.02, 3.8 - side * len(rows[0])),  # a narrow grid needs room for its heading
        caption=0.1 + _LINE / 72 * max(len(card.lines) + len(card.marks) for card in cards),
        side=side,
        bottom=0.24 if has_key else 0.02,
        pixels=None if are_lines else max(max(width, height / aspect) for height, width in sizes),
    )
    for number, row in enumerate(rows):
        for column, card in enumerate(row):
            _draw_card(grid, number, column, card, round(_CHARACTERS_PER_INCH * side))
    _add_headings(grid, len(rows), noun, f"training {noun}s" if are_trained else f"{noun}s")
    if has_key:
        frame = Rectangle((0, 0), 1, 1, fill=False, ec=_OTHER_LABEL, lw=1.5)
        place = (grid.box(0, 0)[0], 0)
        grid.figure.legend([frame], ["labelled as another class"], loc=place, fontsize=8)
    return grid.figure


def _draw_card(grid: PictureGrid, row: int, column: int, card: Card, characters: int) -> None:
    axes: Axes = grid.cell(row, column)
    show_picture(axes, card.picture)
    axes.set_anchor("S")  # next to its caption
    if card.has_other_label:
        frame = Rectangle((0, 0), 1, 1, transform=axes.transAxes, fill=False, ec=_OTHER_LABEL, lw=2)
        axes.add_patch(frame).set_clip_on(False)
    x, y, width, _ = grid.box(row, column)
    point = 1 / (72 * grid.figure.get_figheight())
    for number, line in enumerate([*card.lines, *card.marks]):
        is_mark = number >= len(card.lines)
        grid.figure.text(
            x + width / 2,
            y - (1 + _LINE * (number + 1)) * point,
            line if is_mark else _shortened(line, characters),
            ha="center",
            size=_FONT_SIZE,
            weight="bold" if is_mark else "normal",
        )


def _shortened(text: str, longest: int) -> str:
    """Cut in the middle, since names often differ only at their ends."""
    text, half = " ".join(text.split()), max(longest, _CHARACTERS_PER_INCH) // 2
    return text if len(text) <= 2 * half else f"{text[:half]}…{text[1 - half :]}"


def _add_headings(grid: PictureGrid, rows: int, noun: str, others: str) -> None:
    """With a rule between the given images and their neighbours."""
    (left, y, width, height), start = grid.box(0, 0), grid.box(0, 1)[0]
    top = y + height + 0.08 / grid.figure.get_figheight()
    grid.figure.text(left + width / 2, top, noun, ha="center", size=8)
    grid.figure.text(start + width / 30, top, f"nearest {others}, by the class's capsule", size=8)
    rule = (left + width + start) / 2
    bottom = grid.box(rows - 1, 0)[1]
    grid.figure.add_artist(Line2D([rule, rule], [bottom, top], color="0.5", lw=0.6))
