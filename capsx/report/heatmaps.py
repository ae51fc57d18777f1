"""Images beside their heatmaps."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from capsx.api.voting import Voters
from capsx.core import Explanation
from capsx.report.drawing import PictureGrid, show_image, styled
from capsx.toolkit.maps import heatmap

COLOURS, SIGNED_COLOURS = "turbo", "bwr"


@dataclass
class Column:
    title: str
    values: Tensor  #: signed (B, H, W) maps to lay over the images, or (B, C, H, W) pictures
    signed: bool = False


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
        x, y, width, height = grid.box(0, len(columns) + 1.04 + 0.66 * place)
        scale = ScalarMappable(
            Normalize(-1 if signed else 0, 1), SIGNED_COLOURS if signed else COLOURS
        )
        bar = grid.figure.colorbar(
            scale, grid.figure.add_axes((x, y + height / 20, width / 14, height * 0.9))
        )
        bar.set_ticks(
            [-1 if signed else 0, 1],
            labels=["against", "for"] if signed else ["low", "high"],
            size=7,
        )
    return grid.figure


def explanation_figure(
    results: Sequence[Explanation],
    rows: Sequence[int],
    names: Sequence[str] | None = None,
    panels: bool = True,
) -> Figure:
    """Some images of one or more explanations of the same batch."""
    first, rows = results[0], list(rows)
    columns = []
    for result in results:
        columns.append(Column(result.method, result.raw[rows], result.explainer.signed))
        columns += [Column(title, panel[rows]) for title, panel in result.panels.items() if panels]
    titles = [
        f"class {first.classes[int(first.targets[row])]}\nscore {first.scores[row]:.2f}"
        for row in rows
    ]
    if names:
        titles = [f"{names[row]}\n{title}" for row, title in zip(rows, titles, strict=True)]
    return heatmap_figure(first.images[rows], titles, columns)


@styled
def voters_figure(voters: Voters, index: int) -> Figure:
    terms, across = voters.terms[index].cpu(), 8
    order, reach = (
        terms.sum(dim=(1, 2)).argsort(descending=True).tolist(),
        float(terms.abs().max()) or 1,
    )
    columns = min(len(terms), across) + 1
    aspect = terms.shape[1] / terms.shape[2]
    grid = PictureGrid(
        -(-len(terms) // across),
        columns,
        aspect,
        left=0.1,
        top=0.35,
        right=max(0.8, 5 - columns),
        caption=0.16,
    )
    name = voters.classes[int(voters.targets[index])]
    grid.title(f"Primary capsules' votes for class {name}, score {voters.scores[index]:.2f}")
    show_image(grid.cell(0, 0, "image"), voters.images[index])
    for place, kind in enumerate(order):
        axes = grid.cell(
            place // across, place % across + 1, f"type {kind}: {terms[kind].sum():+.2f}"
        )
        picture = axes.imshow(terms[kind].numpy(), cmap=SIGNED_COLOURS, vmin=-reach, vmax=reach)
        axes.add_patch(
            Rectangle((0, 0), 1, 1, transform=axes.transAxes, fill=False, ec="0.7", clip_on=False)
        )
    x, y, width, height = grid.box(0, columns + 0.04)
    grid.figure.colorbar(picture, grid.figure.add_axes((x, y, width / 14, height))).ax.tick_params(
        labelsize=7
    )
    return grid.figure
