"""The grids of features that a network passes from one layer to the next, found by watching it.

Only a tensor that every path from the image to the capsules goes through counts. That rules out the
inside of a residual block, a shortcut, an auxiliary head and the decoder.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from capsx.core import Architecture
from capsx.runtime.watching import ModuleCall, StopPass, watching_modules
from capsx.toolkit.trunk_layouts import LayoutFinder
from capsx.toolkit.trunk_survey import GridLayout, Size, as_grid

#: A tensor in autograd's graph: the node that made it, and which of that node's outputs it is.
_Vertex = tuple[Any, int]

_WEIGHTED = ("conv2d", "conv3d", "conv_transpose2d", "linear")
_ON_GRIDS = ("conv2d", "conv_transpose2d", "pool2d", "pool2d_with_indices", "interpolate")
#: Functions that may move values from one cell to another, and leave the shape as it was.
_MOVING = (
    "__getitem__",
    "gather",
    "index_select",
    "flip",
    "roll",
    "rot90",
    "permute",
    "transpose",
    "movedim",
    "swapaxes",
)


class GridReading(NamedTuple):
    """The n-th time that a torch function reads a tensor of some shape, whatever the batch."""

    function: str
    shape: tuple[int, ...]
    number: int


@dataclass(frozen=True)
class FeatureGrid:
    """A tensor of a trunk that holds features for each cell of a grid over the image.

    Examples:
        >>> import capsx
        >>> model = capsx.build("em", (1, 28, 28), 10, seed=0)
        >>> grid = capsx.toolkit.trunk_grids(model)[-1]
        >>> grid.name, grid.size, grid.layout
        ('features', (12, 12), 'channels first')
    """

    name: str  #: the module that gives it, or where it is read
    size: Size
    layout: GridLayout
    reading: GridReading  #: the first
    made_by: str  #: a torch function's name
    first_patch: int | None = None  #: where the patches' tokens start; by default they are last

    def arranged(self, tensor: Tensor) -> Tensor:
        """The tensor as (B, C, *size), without class and register tokens."""
        return as_grid(tensor, self.layout, self.size, self.first_patch)

    def __str__(self) -> str:
        return f"{self.name} ({self.size[0]} x {self.size[1]})"


class Readings(TorchFunctionMode):
    """Numbers the tensors that torch functions read, and shows each to `read` beforehand."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: Counter[tuple[str, tuple[int, ...]]] = Counter()

    def read(self, reading: GridReading, tensor: Tensor) -> None:
        raise NotImplementedError

    def made(self, function: str, result: Any) -> None:
        """Called after each function."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name not in ("__get__", "size", "dim"):  # these read no values
            for tensor in _batches_among([*args, *kwargs.values()]):
                kind = (name, tuple(tensor.shape[1:]))
                self._counts[kind] += 1
                self.read(GridReading(*kind, self._counts[kind]), tensor)
        result = function(*args, **kwargs)
        self.made(name, result)
        return result


def _batches_among(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _batches_among(value)
        elif isinstance(value, Tensor) and value.ndim > 1 and not isinstance(value, nn.Parameter):
            yield value


def _vertex(tensor: Tensor) -> _Vertex:
    return tensor.grad_fn, tensor.output_nr


class _Survey(Readings):
    """Notes how each tensor of autograd's graph was made, and how it was first read."""

    def __init__(self) -> None:
        super().__init__()
        self.first_read: dict[_Vertex, tuple[GridReading, Tensor]] = {}
        self.made_by: dict[_Vertex, str] = {}
        self.names: dict[_Vertex, str] = {}
        #: The input and output of each convolution and linear layer, in order.
        self.weighted: list[tuple[_Vertex, _Vertex]] = []
        #: What convolutions, pools and the like read or gave.
        self.on_grids: set[_Vertex] = set()
        #: The sizes of the grids that convolutions and pools gave.
        self.sizes: set[tuple[int, ...]] = set()
        self._given: list[_Vertex] = []
        self.running: list[ModuleCall] = []

    def read(self, reading: GridReading, tensor: Tensor) -> None:
        self._given.append(_vertex(tensor))
        self.first_read.setdefault(_vertex(tensor), (reading, tensor))
        reader = self.running[-1].name if self.running else "the model"
        self.names.setdefault(_vertex(tensor), f"read by {reading.function} in {reader}")

    def made(self, function: str, result: Any) -> None:
        if function.endswith("pool2d_with_indices"):
            result = result[0]
        if isinstance(result, Tensor):
            self.made_by.setdefault(_vertex(result), function)
            if function.endswith(_ON_GRIDS):
                self.on_grids |= {*self._given[:1], _vertex(result)}
                self.sizes.add(tuple(result.shape[2:]))
            if function in _WEIGHTED and self._given:
                self.weighted.append((self._given[0], _vertex(result)))
        self._given.clear()

    def name_output(self, call: ModuleCall) -> None:
        """A tensor is named after the outermost module that gives it."""
        if isinstance(call.output, Tensor):
            vertex = _vertex(call.output)
            passed_on = any(value is call.output for value in call.args) and vertex in self.names
            if not passed_on:
                self.names[vertex] = call.name


def feature_grids(model: Architecture) -> list[FeatureGrid]:
    """The trunk's grids in order, up to the one that the primary capsules are made from.

    It takes one pass of a grey image. The model's parameters must not require gradients.
    """
    image, survey = _grey_image(model), _Survey()
    parts = {name: part for name, part in model.modules_by_name().items() if name}
    with (
        watching_modules(parts, on_end=survey.name_output) as survey.running,
        torch.enable_grad(),
        survey,
    ):
        trace = model.trace(image)
    if not trace.scores.requires_grad:
        return []
    ends = [layer for layer in trace.layers.values() if layer.grad_fn] + [trace.scores]
    everything, path = _bottlenecks(_vertex(ends[0]))
    weighted = [(given, made) for given, made in survey.weighted if made in everything]
    if not weighted:
        return []
    head_input, _ = weighted[-1]
    if head_input in path:  # else the last layer is inside a block, whose output is the capsules'
        path = path[: path.index(head_input) + 1]
    _, first_features = weighted[0]
    path = [vertex for vertex in path if everything[vertex] >= everything[first_features]]
    return list(_grids_along(path, survey, image).values())


def layer_grid(model: Architecture, name: str) -> FeatureGrid | None:
    """The grid that a module gives, even inside a block. None if its cells cannot be placed."""
    image, survey = _grey_image(model), _Survey()

    def stop(call: ModuleCall) -> None:
        if isinstance(call.output, Tensor) and call.output.requires_grad:
            call.output.detach()  # so that it has been read
            raise StopPass(call.output)

    try:
        layer = {name: model.modules_by_name()[name]}
        with watching_modules(layer, on_end=stop), torch.enable_grad(), survey:
            model.trace(image)
        return None
    except StopPass as stopped:
        (output,) = stopped.args
    end = _vertex(output)
    if end not in survey.first_read:
        return None
    survey.names[end] = name
    everything, path = _bottlenecks(end)
    features = [everything[made] for _, made in survey.weighted if made in everything]
    path = [vertex for vertex in path if everything[vertex] >= min(features, default=0)]
    grid = _grids_along(path, survey, image).get(end)
    size = tuple(output.shape[2:])
    if grid is None and size in survey.sizes and size != (1, 1):  # a block of any stride
        return FeatureGrid(name, size, "channels first", survey.first_read[end][0], "")
    return grid


def _grey_image(model: Architecture) -> Tensor:
    return torch.full((1, *model.input_shape), 0.5, device=model.device, requires_grad=True)


def _bottlenecks(end: _Vertex) -> tuple[dict[_Vertex, int], list[_Vertex]]:
    """Every tensor that leads to `end`, with its place in order; and those on all paths to it."""
    sources: dict[_Vertex, list[_Vertex]] = {}
    pending = [end]
    while pending:
        vertex = pending.pop()
        if vertex not in sources:
            earlier = getattr(vertex[0], "next_functions", ())
            sources[vertex] = [source for source in earlier if source[0] is not None]
            pending += sources[vertex]
    order = list(TopologicalSorter(sources).static_order())
    places = {vertex: place for place, vertex in enumerate(order)}
    path, earliest_read = [], len(order)
    for vertex in reversed(order):
        if places[vertex] <= earliest_read:  # nothing later reads past it
            path.append(vertex)
        earliest_read = min([earliest_read, *(places[source] for source in sources[vertex])])
    return places, path[::-1]


@torch.enable_grad()
def _grids_along(
    path: Sequence[_Vertex], survey: _Survey, image: Tensor
) -> dict[_Vertex, FeatureGrid]:
    grids, finder = {}, LayoutFinder(image)
    path = [vertex for vertex in path if vertex in survey.first_read]
    # Some networks make a row of the batch out of each window, and such tensors are no grids.
    rows = min((len(survey.first_read[vertex][1]) for vertex in path), default=1)
    for vertex in path:
        made_by = survey.made_by.get(vertex, "")
        reading, tensor = survey.first_read[vertex]
        finder.note(reading.shape, made_by in _MOVING)
        if made_by == "pad" or len(tensor) != rows:
            continue
        is_on_grid = vertex in survey.on_grids
        if _vertex(tensor) != vertex:
            finder.note_overwritten(reading.shape, is_on_grid)
            continue
        found = finder.arrangement_of(tensor, is_on_grid)
        if found and found.size != (1, 1):
            layout, size, first_patch = found
            name = survey.names[vertex]
            grids[vertex] = FeatureGrid(name, size, layout, reading, made_by, first_patch)
    return grids
