"""The ranking study's figures that are made of images: the paper's Figures 7 and 9, and the sweep."""

from collections.abc import Sequence

import numpy as np
from einops import rearrange
from matplotlib.figure import Figure
from torch import Tensor

from capsx.report.drawing import PictureGrid, show_image, styled, wrapped
from capsx.study.examples import OFFSETS, CloseUp, pictures
from capsx.study.morph import Morph
from capsx.study.ranking import Study

COLUMNS = 11
_SWEEP_ROWS = 32
_ROW_TITLES = {"image": "image", "own": "as labelled", "rival": "as rival", "joint": "as both"}


def _aspect(images: Tensor) -> float:
    return images.shape[-2] / images.shape[-1]


@styled
def decodings_figure(study: Study, indices: np.ndarray, title: str) -> Figure:
    """A column for each image, with its decodings and the two lengths."""
    rows = pictures(study, indices)
    own, rival = (
        [f"{wrapped(study.classes[classes[i]], 9, 1)}: {lengths[i]:.2f}" for i in indices]
        for classes, lengths in ((study.labels, study.length), (study.rival, study.rival_length))
    )
    both = ["\n".join(pair) for pair in zip(own, rival, strict=True)]
    captions = {"own": own, "rival": rival} if study.decodes else {"image": both}
    room, spare = 0.16 if study.decodes else 0.32, max(0.08, 0.8 * (4 - len(indices)))
    grid = PictureGrid(
        len(rows),
        len(indices),
        _aspect(rows["image"]),
        left=0.9,
        top=0.35,
        right=spare,
        caption=room,
        side=0.75,
    )
    grid.title(title)
    for row, (name, images) in enumerate(rows.items()):
        grid.title_row(row, _ROW_TITLES[name])
        for column, image in enumerate(images):
            show_image(
                grid.cell(row, column, captions[name][column] if name in captions else ""), image
            )
    return grid.figure


def class_figure(study: Study, label: int) -> Figure:
    title = f"Class {study.classes[label]}, from most to least typical"
    return decodings_figure(study, study.sampled(label, COLUMNS), title)


@styled
def sweep_figure(close: CloseUp, classes: Sequence[str]) -> Figure:
    assert close.sweep is not None
    sweep = close.sweep[:_SWEEP_ROWS]
    grid = PictureGrid(len(sweep), 1, _aspect(sweep) / len(OFFSETS), left=0.6, top=0.55, side=5.0)
    grid.title(f"Class {classes[close.label]}: nudging one dimension at a time")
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
    names, count = [classes[index] for index in morph.classes], len(morph.frames)
    rows = [morph.frames, *morph.decodings]
    grid = PictureGrid(
        len(rows), count, _aspect(morph.frames), left=0.9, top=1.9, right=1.3, side=0.75
    )
    grid.title(f"From {names[0]} to {names[1]}")
    for row, (title, images) in enumerate(
        zip(["frame", *(f"as {n}" for n in names)], rows, strict=False)
    ):
        grid.title_row(row, title)
        for column, image in enumerate(images):
            show_image(grid.cell(row, column), image)

    (left, y, width, height), inches = grid.box(0, 0), grid.figure.get_figheight()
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
    axes.legend(
        handles,
        [*(wrapped(n, 12, 1) for n in names), "jump"],
        loc="center left",
        bbox_to_anchor=(1, 0.5),
    )
    axes.set(xlim=(-0.5, count - 0.5), ylim=(0, 1), xticks=[], ylabel="length")
    return grid.figure
