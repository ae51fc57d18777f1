"""Where each element came from: tags are put on a convolution's output, and moved as its values were."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from capsx.adapt.record.graph import MOVES, PRODUCTS, Graph, Node, value_of

#: A tag is `1 + image + _IMAGES · (cell + _CELLS · channel)`, which float64 holds exactly. 0 is none.
#: Tags stay on the CPU, since MPS has no float64.
_IMAGES, _CELLS = 2**10, 2**20
_MAKES_A_GRID = ("conv2d", "conv_transpose2d", "pool2d", "interpolate", "pixel_")


@dataclass(frozen=True)
class Channel:
    source: Node
    grid: tuple[int, int]


def tag(channel: Tensor, cell: Tensor, image: Tensor | int = 0) -> Tensor:
    return 1 + image + _IMAGES * (cell + _CELLS * channel)


def untag(tags: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(channel, cell, image); the channel is negative where there is no tag."""
    code = tags.long() - 1
    return code // (_IMAGES * _CELLS), code // _IMAGES % _CELLS, code % _IMAGES


class Provenance:
    """Tells which image, channel and cell of a grid each element of a recorded tensor is from."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._tags: dict[Node, Tensor | None] = {}
        #: Every channel met so far, in the order in which the network computes them.
        self.channels: list[Channel] = []

    def tags(self, node: Node) -> Tensor | None:
        """A tag for each of the node's elements; None if they belong to no one cell."""
        if node not in self._tags:
            self._tags[node] = self._derive(node)
        return self._tags[node]

    def grid_of(self, tags: Tensor) -> tuple[int, int]:
        """The height and width of the latest grid that these tags come from."""
        channels, _cells, _images = untag(tags)
        return self.channels[int(channels.max())].grid

    def _derive(self, node: Node) -> Tensor | None:
        shape = node.value.shape
        if not node.parents or any(part in node.name for part in _MAKES_A_GRID):
            if len(shape) != 4 or shape[0] != self._graph.batch:
                return None
            channels = self._new_channels(node, shape[1], (shape[2], shape[3]))
            cells, images = torch.arange(math.prod(shape[2:])), torch.arange(shape[0])
            return tag(channels[:, None], cells, images[:, None, None]).reshape(shape).double()
        if node.name in MOVES:
            return self._moved(node)
        if node.name == "linear":
            return self._remixed(node)
        if node.name in PRODUCTS or "attention" in node.name:
            return None
        alike = (self.tags(parent) for parent in node.parents if parent.value.shape == shape)
        return next((tags for tags in alike if tags is not None), None)

    def _new_channels(self, source: Node, count: int, grid: tuple[int, int]) -> Tensor:
        self.channels += [Channel(source, grid)] * count
        return torch.arange(len(self.channels) - count, len(self.channels))

    def _moved(self, node: Node) -> Tensor | None:
        def stand_in(given: Node | Tensor) -> Tensor:
            tags = self.tags(given) if isinstance(given, Node) and given in node.parents else None
            value = value_of(given).detach()
            if not value.is_floating_point():
                return value.cpu()
            if tags is None:
                return torch.zeros_like(value, dtype=torch.float64, device="cpu")
            return tags.clone()

        function, args, kwargs = node.call_with(stand_in)
        try:
            result = node.among(function(*args, **kwargs))
        except RuntimeError:  # a view that the stand-in's strides do not allow
            result = args[0].reshape(node.value.shape) if node.name.startswith("view") else None
        return result if isinstance(result, Tensor) and result.any() else None

    def _remixed(self, node: Node) -> Tensor | None:
        """A linear layer over one cell's channels acts as a 1 × 1 convolution."""
        tags = self.tags(node.parents[0])
        if tags is None:
            return None
        placed = tags.any(dim=-1, keepdim=True)  # a transformer's class token is in no cell
        if not placed.any():
            return None
        channel, cell, image = untag(tags.where(placed, tags.max()))
        if (cell != cell[..., :1]).any() or channel.min() < 0:
            return None
        channel = channel.where(placed, channel[placed[..., 0]][0])
        groups, group = channel[..., :1].unique(return_inverse=True)
        width = node.value.shape[-1]
        fresh = self._new_channels(node, len(groups) * width, self.channels[int(groups[0])].grid)
        channels = fresh[group * width + torch.arange(width)]
        return tag(channels, cell[..., :1], image[..., :1]).double() * placed
