"""Where each element came from: tags are put on a convolution's output, and moved as its values were."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from capsx.adapt.record.graph import MOVES, PRODUCTS, Graph, Node, value_of

#: A tag is `1 + image + _IMAGES · (cell + _CELLS · channel)`, which float64 holds exactly. 0 is none.
#: Tags stay on the CPU, since MPS has no float64.
_IMAGES, _CELLS = 2**10, 2**20
_MAKES_A_GRID = ("conv{}d", "conv_transpose{}d", "pool{}d", "interpolate", "pixel_")
_SUMS = {"linear", "conv1d", "conv3d", "sum", "mean", *PRODUCTS}


@dataclass(frozen=True)
class Channel:
    source: Node
    grid: tuple[int, ...]


def tag(channel: Tensor, cell: Tensor, image: Tensor | int = 0) -> Tensor:
    return 1 + image + _IMAGES * (cell + _CELLS * channel)


def untag(tags: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(channel, cell, image); the channel is negative where there is no tag."""
    code = tags.long() - 1
    return code // (_IMAGES * _CELLS), code // _IMAGES % _CELLS, code % _IMAGES


class Provenance:
    """Tells which image, channel and cell of a grid each element of a recorded tensor is from.

    With `marks`, those are followed in place of tags, until elements are added up.
    """

    def __init__(self, graph: Graph, marks: dict[Node, Tensor] | None = None) -> None:
        self._graph = graph
        self._tags: dict[Node, Tensor | None] = dict(marks or {})
        self._makes_tags = marks is None
        #: Every channel met so far, in the order in which the network computes them.
        self.channels: list[Channel] = []

    def tags(self, node: Node) -> Tensor | None:
        """A tag for each of the node's elements; None if they belong to no one cell."""
        if node not in self._tags:
            self._tags[node] = self._derive(node)
        return self._tags[node]

    def grid_of(self, tags: Tensor) -> tuple[int, ...]:
        """The size of the latest grid that these tags come from."""
        channels, _cells, _images = untag(tags)
        return self.channels[int(channels.max())].grid

    def _derive(self, node: Node) -> Tensor | None:
        shape = node.value.shape
        counts = self._graph.grid_axes
        makes_a_grid = any(part.format(n) in node.name for part in _MAKES_A_GRID for n in counts)
        if makes_a_grid or not node.parents:
            is_a_batch = len(shape) - 2 in counts and shape[0] == self._graph.batch
            if not (is_a_batch and self._makes_tags):
                return None
            channels = self._new_channels(node, shape[1], tuple(shape[2:]))
            cells, images = torch.arange(math.prod(shape[2:])), torch.arange(shape[0])
            return tag(channels[:, None], cells, images[:, None, None]).reshape(shape).double()
        _function, args, _kwargs = node.call
        if node.name in MOVES or (node.name == "setitem" and isinstance(args[2], Node)):
            return self._moved(node)
        if node.name in _SUMS:
            return self._summed(node) if self._makes_tags else None
        return None if "attention" in node.name else self._kept(node)

    def _kept(self, node: Node) -> Tensor | None:
        """Through an elementwise call. A gain that was repeated to fit yields to what it scales."""
        shape, repeated = node.value.shape, None
        for parent in node.parents:
            own = parent.value.shape
            fits = own == shape[-len(own) :] and own.numel() == shape.numel()
            tags = self.tags(parent) if fits else None
            if tags is None:
                continue
            if len(node.parents) == 1 or not _has_repeats(tags):
                return tags.reshape(shape)
            repeated = tags.reshape(shape)
        return repeated

    def _new_channels(self, source: Node, count: int, grid: tuple[int, ...]) -> Tensor:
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
        result = args[0] if node.name == "setitem" else result
        return result if isinstance(result, Tensor) and result.any() else None

    def _summed(self, node: Node) -> Tensor | None:
        """New channels, if each sum stays within one cell, as those of a 1 × 1 convolution do."""
        source, *others = sorted(node.parents, key=lambda parent: -parent.value.numel())
        if others and others[0].value.numel() == source.value.numel():
            return None
        tags, batch = self.tags(source), self._graph.batch
        if tags is None:
            return None
        channel, cell, image = untag(tags)
        place = (cell * batch + image).where(channel >= 0, -1)  # a class token is in no cell
        mean, square, channel = _averaged(node, source, [place, place**2, channel])
        if not (square - mean**2 < 1e-4).all() or mean.max() < 0:
            return None
        place, placed = mean.round().long(), mean > -0.5
        groups, group = channel.where(placed, channel.max()).unique(return_inverse=True)
        # A linear layer's results all have their row's place, so one stood for them above.
        width = node.value.numel() // place.numel()
        rank = _ranks(group * (place.max() + 2) + place + 1) * placed * width + torch.arange(width)
        count = int(rank.max()) + 1
        grids = [self.channels[int(each)].grid for each in groups]
        firsts = torch.stack([self._new_channels(node, count, grid)[0] for grid in grids])
        return tag(firsts[group] + rank, place // batch, place % batch).double() * placed


def _averaged(node: Node, source: Node, tensors: list[Tensor]) -> list[Tensor]:
    """For each of the node's sums, each tensor's mean over the elements of `source` that it adds."""
    if node.name == "linear":
        return [tensor.double().mean(dim=-1, keepdim=True) for tensor in tensors]

    def run(values: Tensor) -> Tensor:
        def stand_in(given: Node | Tensor) -> Tensor:
            return (values if given is source else torch.ones(value_of(given).shape)).double()

        function, args, kwargs = node.call_with(stand_in)
        return function(*args, **kwargs).double()

    biases = run(torch.zeros(source.value.shape))
    counts = run(torch.ones(source.value.shape)) - biases
    return [(run(tensor) - biases) / counts for tensor in tensors]


def _ranks(keys: Tensor) -> Tensor:
    """For each element, how many earlier ones have its key."""
    in_order, order = keys.flatten().sort(stable=True)
    ranks = torch.arange(len(order)) - torch.searchsorted(in_order, in_order)
    return torch.empty_like(ranks).scatter(0, order, ranks).reshape(keys.shape)


def _has_repeats(tags: Tensor) -> bool:
    long_axes = [axis for axis, size in enumerate(tags.shape) if size > 1]
    return any(torch.equal(tags.select(axis, 0), tags.select(axis, 1)) for axis in long_axes)
