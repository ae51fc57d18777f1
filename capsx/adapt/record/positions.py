"""The pixel on which each element of a recorded tensor is centred, followed from the input.

A position is a row or a column of the image, and NaN where an element has none. A branch with no
position, such as attention or the gate of a squeeze-and-excitation block, leaves the position of
the values that it is added to or multiplies as it was.
"""

import torch
from torch import Tensor

from capsx.adapt.record.graph import MOVES, PRODUCTS, Graph, Node, ancestors, value_of
from capsx.adapt.record.windows import Line, has_window, padding_of, window_line

_REORDERINGS = {"flip", "fliplr", "flipud", "roll", "rot90", "channel_shuffle"}
#: Parts of the names of functions that may keep a tensor's shape, but not its elements' places.
_DISPLACING = (
    *("attention", "grid_sample", "fft", "sort", "topk", "cum", "scatter", "take", "index_"),
    *("setitem", "conv", "pool", "fold", "lstm", "gru", "rnn", "addmm", "as_strided", "roi_"),
)


@torch.no_grad()
def positions_in(node: Node, graph: Graph, axis: int) -> Tensor | None:
    """Each element's row (`axis` -2) or column (-1); None if they cannot be followed."""
    image = graph.nodes[0]
    known = {image: _grid((0.0, 1.0), image, axis)}
    for step in ancestors(node):
        if step.tap and any(parent in known for parent in step.parents):
            positions = _derive(step, known, axis)
            if positions is not None:
                known[step] = positions
    return known[node].expand(node.value.shape) if node in known else None


def cell_line(positions: Tensor, axis: int) -> Line | None:
    """The first centre and the step of four-axis positions, if they are those of an even grid."""
    others = [each for each in range(-4, 0) if each != axis]
    centres = positions.double().nanmean(dim=others, keepdim=True)
    count, first, last = centres.numel(), float(centres.flatten()[0]), float(centres.flatten()[-1])
    step = (last - first) / (count - 1) if count > 1 else 1.0
    even = torch.linspace(first, last, count).to(centres)
    if not (step > 0 and torch.allclose(centres.flatten(), even, atol=0.01)):
        return None
    if ((positions - centres.float()).abs() > step / 2).any():  # its channels look at other places
        return None
    return round(first, 3), round(step, 5)


def _grid(line: Line, node: Node, axis: int) -> Tensor:
    """Positions that broadcast to the node's shape, so a trunk's large tensors cost nothing."""
    first, step = line
    shape = [1, 1, 1, 1]
    shape[axis] = node.value.shape[axis]
    return (first + step * torch.arange(shape[axis])).reshape(shape)


def _derive(node: Node, known: dict[Node, Tensor], axis: int) -> Tensor | None:
    if node.name == "pad" and not any(padding_of(node)):
        return known.get(node.parents[0])
    if has_window(node):
        return _through_window(node, known, axis)
    if node.name in MOVES or node.name in _REORDERINGS:
        return _moved(node, known)
    if node.name == "linear":
        positions = known.get(node.parents[0])
        return None if positions is None else _mixed(positions)
    if node.name in PRODUCTS or any(part in node.name for part in _DISPLACING):
        return None
    branches = [_kept(known[parent], parent, node) for parent in node.parents if parent in known]
    return _joined([branch for branch in branches if branch is not None])


def _through_window(node: Node, known: dict[Node, Tensor], axis: int) -> Tensor | None:
    source = node.parents[0]
    if source not in known or source.value.ndim != 4 or node.value.shape[2:] == (1, 1):
        return None
    line = cell_line(known[source], axis)
    if line is None:
        return None
    (first, step), (offset, stride) = line, window_line(node, source, axis)
    return _grid((first + offset * step, step * stride), node, axis)


def _moved(node: Node, known: dict[Node, Tensor]) -> Tensor | None:
    def stand_in(given: Node | Tensor) -> Tensor:
        value = value_of(given)
        if not value.is_floating_point():
            return value.cpu()
        positions = known.get(given) if isinstance(given, Node) else None
        return (torch.tensor(torch.nan) if positions is None else positions).expand(value.shape)

    if node.name in ("contiguous", "clone", "detach", "data"):
        return known.get(node.parents[0])
    function, args, kwargs = node.call_with(stand_in)
    if node.name.startswith("view"):  # the stand-in's strides may allow no view
        return args[0].reshape(node.value.shape) if args[0].numel() == node.value.numel() else None
    result = node.among(function(*args, **kwargs))
    return result if isinstance(result, Tensor) and result.shape == node.value.shape else None


def _mixed(positions: Tensor) -> Tensor | None:
    """A linear layer over one cell, or over a patch of cells, acts as a convolution."""
    shared = _shared_along(positions, -1)
    if shared is not None:
        return shared
    means = positions.nanmean(dim=-1, keepdim=True)
    return means if (positions - means).abs().max() <= _widest_gap(means) / 2 else None


def _widest_gap(positions: Tensor) -> float:
    """The distance between neighbouring cells; 0 if there is only one."""
    return max(positions[positions.isfinite()].unique().diff().tolist(), default=0.0)


def _shared_along(positions: Tensor, axis: int) -> Tensor | None:
    """The one position that all elements along `axis` have."""
    first = positions.narrow(axis, 0, 1)
    return None if ((positions - first).abs() > 0).any() else first


def _kept(positions: Tensor, parent: Node, node: Node) -> Tensor | None:
    """The parent's positions, if the node has its shape, or differs in its channels alone."""
    before, after = parent.value.shape, node.value.shape
    if before == after:
        return positions
    if len(before) == len(after) == 4 and (before[0], *before[2:]) == (after[0], *after[2:]):
        return _shared_along(positions, 1)
    return None


def _joined(branches: list[Tensor]) -> Tensor | None:
    """The mean of branches that meet, if they lie within half a cell of each other."""
    if len(branches) < 2:
        return next(iter(branches), None)
    stacked = torch.stack(torch.broadcast_tensors(*branches))
    distance = (stacked - stacked[0]).abs().nan_to_num(0).max()
    if distance > 0 and distance > _widest_gap(stacked[0]) / 2:
        return None
    return stacked.nanmean(dim=0)
