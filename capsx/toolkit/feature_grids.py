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
from capsx.runtime.watching import ModuleCall, watching_modules
from capsx.toolkit.trunk_survey import GridLayout, as_grid, token_grid

Size = tuple[int, int]
#: A tensor in autograd's graph: the node that made it, and which of that node's outputs it is.
_Vertex = tuple[Any, int]

_WEIGHTED = ("conv2d", "conv3d", "conv_transpose2d", "linear")
_ON_GRIDS = ("conv2d", "conv_transpose2d", "pool2d", "pool2d_with_indices", "interpolate")
#: The most class, distillation and register tokens that may come before the patches' tokens.
_MOST_EXTRA_TOKENS = 17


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

    def arranged(self, tensor: Tensor) -> Tensor:
        """The tensor as (B, C, *size), without class and register tokens."""
        return as_grid(tensor, self.layout, self.size)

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
        self._given: list[_Vertex] = []
        self.running: list[ModuleCall] = []

    def read(self, reading: GridReading, tensor: Tensor) -> None:
        self._given.append(_vertex(tensor))
        self.first_read.setdefault(_vertex(tensor), (reading, tensor))
        reader = self.running[-1].name if self.running else "the model"
        self.names.setdefault(_vertex(tensor), f"read by {reading.function} in {reader}")

    def made(self, function: str, result: Any) -> None:
        if isinstance(result, Tensor):
            self.made_by.setdefault(_vertex(result), function)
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
    image = torch.full((1, *model.input_shape), 0.5, device=model.device, requires_grad=True)
    survey = _Survey()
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
    return list(_grids_along(path, survey, model.input_shape[1:]))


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


def _grids_along(
    path: Sequence[_Vertex], survey: _Survey, image: Sequence[int]
) -> Iterator[FeatureGrid]:
    size: Size | None = None
    for vertex in path:
        made_by = survey.made_by.get(vertex, "")
        if vertex not in survey.first_read or made_by == "pad":
            continue
        reading, tensor = survey.first_read[vertex]
        is_on_grid = made_by.endswith(_ON_GRIDS) or reading.function.endswith(_ON_GRIDS)
        found = _layout_of(reading.shape, is_on_grid, size, image)
        if found is None:
            continue
        layout, size = found
        is_overwritten = _vertex(tensor) != vertex
        if size != (1, 1) and not is_overwritten:
            yield FeatureGrid(survey.names[vertex], size, layout, reading, made_by)


def _layout_of(
    shape: tuple[int, ...], is_on_grid: bool, before: Size | None, image: Sequence[int]
) -> tuple[GridLayout, Size] | None:
    """How one image's features lie, given the size of the grid before them; None if on no grid."""
    if is_on_grid and len(shape) == 3:
        return "channels first", (shape[1], shape[2])
    if before is None:  # as after a residual first block, or patches that are embedded as vectors
        if len(shape) == 2:
            size = token_grid(shape[0], image)
            return ("tokens", size) if size else None
        return None
    # Transformers halve a grid by merging neighbours, with no convolution or pool.
    halved = (-(-before[0] // 2), -(-before[1] // 2))
    for size, extra_tokens in ((before, _MOST_EXTRA_TOKENS), (halved, 0)):
        if shape[1:] == size:
            return "channels first", size
        if shape[:-1] == size:
            return "channels last", size
        if len(shape) == 2 and 0 <= shape[0] - size[0] * size[1] <= extra_tokens:
            return "tokens", size
    return None
