"""Drawing a parse tree: the strongest capsules of each layer, and the couplings between them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from einops import rearrange
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from torch import Tensor

from capsx.core import Capsules, RoutedLayer
from capsx.plugins.analyses.routing.parse_trees import ParseTree, ParseTrees
from capsx.toolkit import counted, cut_name, embedded, new_figure, styled, thumbnail

MOST_CHILDREN, MOST_TOP_PARENTS = 16, 10
#: A coupling is drawn in colour from this many times the uniform one.
STRONG = 1.5
_STRONG_COLOUR, _WEAK_COLOUR, _LABEL_COLOUR = "#0b5cad", "0.72", "#b3470c"
_LONGEST_NAME = 16
MOST_CHAINS = 4
#: In inches: the room for a child's name, for the lines, and for a top parent's name.
_LEFT, _LINES, _LINES_OF_ONE_LAYER, _RIGHT = 1.05, 1.4, 1.9, 1.35
_ROW, _TOP_ROW = 0.21, 0.3
_MOST_NAMED_TILES, _MOST_RULED_COLUMNS = 32, 50
#: Where each capsule of a column is drawn, by its index.
Places = dict[int, tuple[float, float]]


def drawn_capsules(chain: Sequence[RoutedLayer], label: int | None) -> list[Tensor]:
    """The capsules in each column, by index, from the lowest children to the top parents.

    At the top they are the most active, and the labelled class. Below, they are the children that
    send most, as activation times coupling, to the capsules drawn above them.
    """
    priority = chain[-1].parents.activations[0].clone()
    if label is not None:
        priority[label] = math.inf
    columns = [_highest(priority, MOST_TOP_PARENTS)]
    for layer in reversed(chain):
        is_drawn = torch.isin(layer.reach, columns[0])
        sent = layer.children.activations[0] * (layer.couplings[0] * is_drawn).sum(dim=1)
        columns.insert(0, _highest(sent, MOST_CHILDREN))
    return columns


def _highest(values: Tensor, count: int) -> Tensor:
    return values.argsort(descending=True, stable=True)[:count].sort().values


@styled
def tree_figure(chain: Sequence[RoutedLayer], classes: Sequence[str] | None, label: int) -> Figure:
    """`classes` names the top parents, if they are the classes."""
    columns = drawn_capsules(chain, label if classes else None)
    height = max(_ROW * max(6, *map(len, columns)), _TOP_ROW * len(columns[-1]))
    step = _LEFT + (_LINES_OF_ONE_LAYER if len(chain) == 1 else _LINES)
    width = step * len(chain) + _RIGHT
    figure = new_figure(width, height + 0.5)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-_LEFT, width - _LEFT), ylim=(height + 0.05, -0.45))
    axes.set_axis_off()

    def placed(column: Tensor, x: float) -> Places:
        rows = enumerate(column.tolist())
        return {index: (x, height * (row + 0.5) / len(column)) for row, index in rows}

    for number, layer in enumerate(chain):
        children = placed(columns[number], step * number)
        # The lines end before the next column's names.
        parents = placed(columns[number + 1], step * (number + 1) - _LEFT)
        _draw_couplings(axes, layer, children, parents)
        _draw_capsules(axes, layer.children, children, "children")
        for index, (x, y) in children.items():
            name = _capsule_name(layer.children, index)
            axes.text(x - 0.09, y, name, ha="right", va="center", size=8)
            if number > 0:
                axes.plot(x - _LEFT, y, "o", ms=2.5, color="0.25")
    top = chain[-1].parents
    _draw_capsules(axes, top, parents, "classes" if classes else "parents")
    for index, (x, y) in parents.items():
        name = (
            cut_name(classes[index], index, _LONGEST_NAME) if classes else _capsule_name(top, index)
        )
        colour = _LABEL_COLOUR if classes and index == label else "black"
        axes.text(x + 0.11, y - 0.01, name, va="bottom", size=8, color=colour)
        axes.text(
            x + 0.11, y + 0.02, f"{top.activations[0, index]:.2f}", va="top", size=7, color="0.4"
        )
    return figure


def _against_uniform(layer: RoutedLayer) -> Tensor:
    """(I, R), each coupling over the uniform one, or over their mean if they are of another kind."""
    if layer.kind == "shares over parents":
        return layer.couplings[0] * layer.parents_reached[:, None]
    return layer.couplings[0] / _mean_coupling(layer)


def _mean_coupling(layer: RoutedLayer) -> float:
    return max(float(layer.couplings[0][layer.reach >= 0].mean()), 1e-12)


def _draw_couplings(axes: Axes, layer: RoutedLayer, children: Places, parents: Places) -> None:
    weak, strong, reached = [], [], layer.parents_reached.tolist()
    ratios = _against_uniform(layer)
    for child, start in children.items():
        for parent, times_uniform in zip(
            layer.reach[child].tolist(), ratios[child].tolist(), strict=True
        ):
            if parent in parents and times_uniform >= 0.1:
                line = (start, parents[parent]), 0.25 + 3.5 * min(1, times_uniform / reached[child])
                if times_uniform >= STRONG:
                    strong.append(line)
                else:
                    weak.append(line)
    for lines, colour in ((weak, _WEAK_COLOUR), (strong, _STRONG_COLOUR)):
        ends, widths = [line[0] for line in lines], [line[1] for line in lines]
        axes.add_collection(LineCollection(ends, linewidths=widths, colors=colour, alpha=0.8))


def _draw_capsules(axes: Axes, capsules: Capsules, places: Places, role: str) -> None:
    x, y = zip(*places.values(), strict=True)
    shades = capsules.activations[0, list(places)].numpy()
    axes.scatter(x, y, 80, shades, cmap="Greys", vmin=0, vmax=1, edgecolors="0.25", zorder=3)
    total = capsules.activations.shape[1]
    count = f"all {total:,}" if len(places) == total else f"{len(places)} of {total:,}"
    axes.text(x[0], -0.06, f"{(capsules.layer or role)[:24]}\n{count}", ha="center", va="bottom")


def _capsule_name(capsules: Capsules, index: int) -> str:
    if capsules.grid is None:
        return f"capsule {index}"
    kind, *cell = np.unravel_index(index, capsules.grid)
    if math.prod(capsules.grid[1:]) == 1:
        return f"type {kind}"
    return f"type {kind} ({', '.join(map(str, cell))})"


def fits_a_map(layer: RoutedLayer) -> bool:
    """Whether it has children that the tree leaves out, and each of them chooses among all parents."""
    parents = layer.parents.activations.shape[1]
    is_dense = bool((layer.parents_reached == parents).all())
    return is_dense and parents > 1 and len(layer.reach) > MOST_CHILDREN


@styled
def coupling_map(layer: RoutedLayer, label: int) -> Figure:
    """Every child's coupling to one class, with a tile for each type where they lie on a grid."""
    couplings = (layer.couplings[0] * (layer.reach == label)).sum(dim=1).numpy()
    grid = layer.children.grid
    types, *cells = grid if grid and math.prod(grid[1:]) > 1 else (len(couplings), 1, 1)
    tiles = couplings.reshape(types, *cells)
    if len(cells) == 1:  # a signal's row of cells is made tall enough to see
        tiles = np.repeat(tiles[:, None], max(1, cells[0] // 4), axis=1)
    elif len(cells) == 3:
        tiles = rearrange(tiles, "kind slice row column -> kind row (slice column)")
    _, rows, columns = tiles.shape
    has_tiles = rows * columns > 1
    gap = max(1, round(rows / 3)) if has_tiles else 0
    across = min(types, math.ceil(math.sqrt(2 * types * rows / columns)))
    step_down, step_across = rows + gap, columns + min(gap, 1)
    mosaic = np.full((math.ceil(types / across) * step_down, across * step_across), np.nan)

    width = _LEFT + _LINES_OF_ONE_LAYER + _RIGHT
    figure = new_figure(width, min(width, width * mosaic.shape[0] / mosaic.shape[1]) + 0.6)
    axes = figure.add_subplot()
    axes.set_axis_off()
    for kind, tile in enumerate(tiles):
        top, left = kind // across * step_down + gap, kind % across * step_across
        mosaic[top : top + rows, left : left + columns] = tile
        if has_tiles and types <= _MOST_NAMED_TILES:
            axes.text(left - 0.5, top - 0.6, f"type {kind}", va="bottom", size=7)
    uniform, middle = 1 / layer.parents.activations.shape[1], "uniform"
    if layer.kind != "shares over parents":
        uniform, middle = _mean_coupling(layer), "mean"
    highest = max(2 * uniform, float(couplings.max()))
    scale = TwoSlopeNorm(uniform, 0, highest)
    picture = axes.imshow(mosaic, cmap="coolwarm_r", norm=scale, interpolation="nearest")
    if not has_tiles and across <= _MOST_RULED_COLUMNS:  # else like neighbours would merge
        down = len(mosaic)
        axes.vlines(np.arange(across + 1) - 0.5, -0.5, down - 0.5, colors="white", lw=0.8)
        axes.hlines(np.arange(down + 1) - 0.5, -0.5, across - 0.5, colors="white", lw=0.8)
    bar = figure.colorbar(picture, location="bottom", shrink=0.8, aspect=30)
    bar.set_ticks([0, uniform, highest], labels=["0", f"{middle}, {uniform:.2g}", f"{highest:.2g}"])
    return figure


def tree_panels(trees: ParseTrees, classes: Sequence[str]) -> list[dict[str, Any]]:
    image = trees.image
    of_fold = f", held out by fold {trees.fold}" if trees.fold else ""
    of_image = (
        f"One image: {image}{of_fold}. It is labelled {image.label!r} and "
        f"predicted as {image.predicted!r}."
    )
    of_class = (
        f"The mean of the class {trees.class_name!r}, over "
        f"{counted(trees.of_class.images, 'image')}{of_fold}."
    )
    return [
        _tree_panel(trees, trees.of_image, of_image, classes),
        _tree_panel(trees, trees.of_class, of_class, classes),
    ]


def _tree_panel(
    trees: ParseTrees, tree: ParseTree, caption: str, classes: Sequence[str]
) -> dict[str, Any]:
    drawings = []
    for numbers in trees.chains[-MOST_CHAINS:]:
        chain = [tree.layers[number] for number in numbers]
        names = classes if numbers[-1] in trees.into_classes else None
        has_map = names is not None and fits_a_map(chain[-1])
        figure = tree_figure(chain, names, trees.label)
        drawings.append(
            {
                "layers": "; ".join(layer.name for layer in chain),
                "tree": embedded(figure),
                "inches": figure.get_figwidth(),
                "map": has_map and embedded(coupling_map(chain[-1], trees.label)),
                "children": len(chain[-1].reach),
            }
        )
    return {
        "caption": caption,
        "label": trees.class_name,
        "picture": thumbnail(tree.picture),
        "drawings": drawings,
    }
