"""A class's figure: for each dimension, the images at its ends over the decoder's sweep."""

from collections.abc import Sequence

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from capsx.plugins.analyses.dimensions.ends import IMAGES_PER_END
from capsx.plugins.analyses.dimensions.measuring import ClassDimensions, EndImage
from capsx.toolkit import PictureGrid, counted, cut_name, show_image, styled

_SMALL_PICTURE = 48  # pixels across


@styled
def class_figure(found: ClassDimensions, name: str) -> Figure:
    """Values rise from left to right. Each end is one strip, since axes are slow to draw."""
    first = found.pictures[0]
    height, width = _strip(first.low, 0).shape[1:]
    rows_each = 1 if first.decoded is None else 2
    grid = PictureGrid(
        rows_each * len(found.pictures),
        2,
        height / width,
        left=0.62,
        top=0.48,
        caption=0.12,
        side=1.9 if first.low.shape[-1] <= _SMALL_PICTURE else 2.3,
        pixels=width,
    )
    grid.title(f"Class {cut_name(name, found.label, 30)}: {counted(found.images, 'image')}")
    grid.title_column(0, "low end")
    grid.title_column(1, "high end")
    for place, pictures in enumerate(found.pictures):
        row, dimension = rows_each * place, pictures.dimension
        grid.title_row(row, f"dim. {dimension.number}")
        _show_end(grid.cell(row, 0), pictures.low, dimension.low, 0)
        empty_slots = IMAGES_PER_END - len(dimension.high)
        _show_end(grid.cell(row, 1), pictures.high.flip(0), dimension.high[::-1], empty_slots)
        if pictures.decoded is not None:
            grid.title_row(row + 1, "decoded")
            for column, half in enumerate(pictures.decoded.chunk(2)):
                show_image(grid.cell(row + 1, column), _strip(half, 0))
    return grid.figure


def _show_end(axes: Axes, pictures: Tensor, images: Sequence[EndImage], first_slot: int) -> None:
    show_image(axes, _strip(pictures, first_slot))
    for slot, image in enumerate(images, first_slot):
        across = (slot + 0.5) / IMAGES_PER_END
        score = f"{image.score:.2f}"
        axes.text(across, -0.04, score, transform=axes.transAxes, ha="center", va="top", size=7)


def _strip(pictures: Tensor, first_slot: int) -> Tensor:
    """(N, C, H, W) pictures side by side on white, in a strip with room for a whole end."""
    _, channels, height, width = pictures.shape
    margin = max(1, width // 48)
    slots = torch.ones(IMAGES_PER_END, channels, height, width + 2 * margin)
    slots[first_slot : first_slot + len(pictures), ..., margin:-margin] = pictures
    return torch.cat(list(slots), dim=2)
