"""The ranking study's figures that are made of images: the paper's Figures 7 and 9, and the sweep."""

from collections.abc import Sequence

from einops import rearrange
from matplotlib.figure import Figure
from torch import Tensor

from capsx.core import input_noun
from capsx.drawing.figures import PictureGrid, aspect_of, show_image, styled, wrapped
from capsx.drawing.fonts import drawn_names
from capsx.study.ranking.entries import NO_RIVAL
from capsx.study.ranking.examples import OFFSETS, CloseUp, Examples
from capsx.study.ranking.morph import Morph
from capsx.study.ranking.ranked_images import RankedImages

COLUMNS = 11
_SWEEP_ROWS = 32
_CAPTION_LETTERS = 10
_ROW_TITLES = {"own": "as labelled", "rival": "as rival", "joint": "as both"}


def _aspect(images: Tensor) -> float:
    return aspect_of(images.shape[2:])


@styled
def decodings_figure(study: RankedImages, examples: Examples, title: str) -> Figure:
    """A column for each image, with its decodings and the two lengths."""
    rows, count = examples.pictures, len(examples.indices)
    names = drawn_names(study.classes)
    entries = study.entries
    own = [_caption(names[entries.label[i]], entries.length[i]) for i in examples.indices]
    rival = [
        "no rival"
        if entries.rival[i] == NO_RIVAL
        else _caption(names[entries.rival[i]], float(entries.rival_length[i]))
        for i in examples.indices
    ]
    # A name of more than a few letters has no room beside its length, which then goes under it.
    lines = 1 if max(map(len, [*own, *rival])) <= _CAPTION_LETTERS else 2
    if lines == 2:
        own, rival = ([":\n".join(each.rsplit(": ", 1)) for each in row] for row in (own, rival))
    is_denied = ~entries.is_labelled[examples.indices]
    own = [f"not\n{text}" if denied else text for text, denied in zip(own, is_denied, strict=True)]
    both = ["\n".join(pair) for pair in zip(own, rival, strict=True)]
    captions = {"own": own, "rival": rival} if study.decodes else {"image": both}
    grid = PictureGrid(
        len(rows),
        count,
        _aspect(rows["image"]),
        left=0.9,
        top=0.35,
        right=max(0.08, 0.8 * (4 - count)),  # a narrow grid needs room for the title
        caption=0.16 * ((lines if study.decodes else 2 * lines) + int(is_denied.any())),
        side=0.75,
    )
    grid.title(title)
    for row, (name, images) in enumerate(rows.items()):
        grid.title_row(row, _ROW_TITLES.get(name) or input_noun(images.ndim - 2))
        for column, image in enumerate(images):
            caption = captions[name][column] if name in captions else ""
            show_image(grid.cell(row, column, caption), image)
    return grid.figure


def _caption(name: str, length: float) -> str:
    return f"{wrapped(name, 9, 1)}: {length:.2f}"


def class_figure(study: RankedImages, label: int, examples: Examples) -> Figure:
    title = f"Class {drawn_names(study.classes)[label]}, from most to least typical"
    return decodings_figure(study, examples, title)


@styled
def sweep_figure(close: CloseUp, classes: Sequence[str]) -> Figure:
    assert close.sweep is not None
    sweep = close.sweep[:_SWEEP_ROWS]
    grid = PictureGrid(
        len(sweep), 1, _aspect(sweep[0]) / len(OFFSETS), left=0.6, top=0.55, side=5.0
    )
    grid.title(f"Class {drawn_names(classes)[close.label]}: nudging one dimension at a time")
    x, y, width, height = grid.box(0, 0)
    for column, offset in enumerate(OFFSETS):
        place = x + width * (column + 0.5) / len(OFFSETS)
        grid.figure.text(
            place, y + 1.1 * height, f"{offset:+.2f}", ha="center", va="bottom", size=7
        )
    for row, decodings in enumerate(sweep):
        grid.title_row(row, str(row))
        show_image(grid.cell(row, 0), rearrange(decodings, "o c h w -> c h (o w)"))
    return grid.figure


@styled
def morph_figure(morph: Morph, classes: Sequence[str]) -> Figure:
    classes = drawn_names(classes)
    names, count = [classes[index] for index in morph.classes], len(morph.frames)
    rows = [morph.frames, *morph.decodings]
    grid = PictureGrid(
        len(rows), count, _aspect(morph.frames), left=0.9, top=1.9, right=1.3, side=0.75
    )
    grid.title(f"From {names[0]} to {names[1]}")
    titles = ["frame", f"as {names[0]}", f"as {names[1]}"]
    for row, images in enumerate(rows):
        grid.title_row(row, titles[row])
        for column, image in enumerate(images):
            show_image(grid.cell(row, column), image)
    _plot_lengths_above(grid, morph, names)
    return grid.figure


def _plot_lengths_above(grid: PictureGrid, morph: Morph, names: Sequence[str]) -> None:
    """Both classes' lengths, with each point above its frame."""
    count, inches = len(morph.frames), grid.figure.get_figheight()
    left, y, width, height = grid.box(0, 0)
    step = grid.box(0, 1)[0] - left
    axes = grid.figure.add_axes(
        (left + (width - step) / 2, y + height + 0.1 / inches, step * count, 1.4 / inches)
    )
    handles = []
    for side, colour in enumerate(("C0", "C1")):
        lengths = morph.lengths[:, side].tolist()
        handles += axes.plot(lengths, marker="o", ms=4, color=colour)
        for frame in morph.jumps[:, side].nonzero()[:, 0].tolist():
            axes.plot(
                [frame - 1, frame], lengths[frame - 1 : frame + 1], color=colour, lw=7, alpha=0.35
            )
    handles += axes.plot([], [], color="0.4", lw=7, alpha=0.35)
    labels = [*(wrapped(name, 12, 1) for name in names), "jump"]
    axes.legend(handles, labels, loc="center left", bbox_to_anchor=(1, 0.5))
    axes.set(xlim=(-0.5, count - 0.5), ylim=(0, 1), xticks=[], ylabel="length")
