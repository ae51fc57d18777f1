"""The grids of features that a network passes from one layer to the next, found by watching it.

Only a tensor that every path from the image to the capsules goes through counts. That rules out the
inside of a residual block, a shortcut, an auxiliary head and the decoder.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from capsx.core import Architecture
from capsx.core.axes import unfit_axes
from capsx.core.errors import NotApplicable
from capsx.runtime.watching import ModuleCall, watching_modules
from capsx.toolkit.cells.following import Follower
from capsx.toolkit.cells.numbering import compact
from capsx.toolkit.cells.places import CellPlaces
from capsx.toolkit.trunk_survey import GridLayout, Size, as_grid, token_grid

#: A tensor in autograd's graph: the node that made it, and which of that node's outputs it is.
_Vertex = tuple[Any, int]

_WEIGHTED = ("conv2d", "conv3d", "conv_transpose2d", "linear")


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
    #: Whether the head reads a class token alone, which draws on these cells in the next block.
    feeds_class_token: bool = False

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
        if name not in ("__get__", "__len__", "size", "dim"):  # these read no values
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
        if function.endswith("pool2d_with_indices"):
            result = result[0]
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
    image, survey = grey_image(model), _Survey()
    follower = Follower(model, image)
    parts = {name: part for name, part in model.modules_by_name().items() if name}
    with (
        watching_modules(parts, on_end=survey.name_output) as survey.running,
        torch.enable_grad(),
        follower.active(),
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
    path = [vertex for vertex in path if vertex in survey.first_read]
    # Some networks make a row of the batch out of each window, and such tensors are no grids.
    rows = min((len(survey.first_read[vertex][1]) for vertex in path), default=1)
    grids = []
    for vertex in path:
        tensor = survey.first_read[vertex][1]
        is_overwritten = _vertex(tensor) != vertex
        if is_overwritten or len(tensor) != rows or survey.made_by.get(vertex) == "pad":
            continue
        if grid := _grid_at(vertex, survey, follower, image_size_of(model)):
            grids.append((grid, tensor))
    while len(grids) > 1 and _only_other_tokens_count(*grids[-1], ends[0]):
        grids.pop()
        grids[-1] = (replace(grids[-1][0], feeds_class_token=True), grids[-1][1])
    return [grid for grid, _ in grids]


@torch.enable_grad()
def _only_other_tokens_count(grid: FeatureGrid, tokens: Tensor, end: Tensor) -> bool:
    if grid.layout != "tokens" or tokens.shape[1] == grid.size[0] * grid.size[1]:
        return False
    direction = torch.arange(end.numel(), device=end.device).cos().view(end.shape).to(end.dtype)
    (gradient,) = torch.autograd.grad(end, tokens, direction, retain_graph=True)
    gradient = gradient.nan_to_num()
    return bool(gradient.any() and not grid.arranged(gradient).any())


def layer_grid(model: Architecture, name: str) -> FeatureGrid | None:
    """The grid that a module gives, even inside a block. None if its cells cannot be placed."""
    image, survey = grey_image(model), _Survey()
    follower = Follower(model, image)

    ends: list[_Vertex | None] = [None]

    def note(call: ModuleCall) -> None:
        if isinstance(call.output, Tensor) and call.output.requires_grad:
            ends.append(_vertex(call.output))

    layer = {name: model.modules_by_name()[name]}
    with watching_modules(layer, on_end=note), torch.enable_grad(), follower.active(), survey:
        model.trace(image)
    end = ends[-1]  # of a module that runs twice, as for Captum
    if end is None or end not in survey.first_read:
        return None
    survey.names[end] = name
    return _grid_at(end, survey, follower, image_size_of(model))


def grey_image(model: Architecture) -> Tensor:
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


def places_in(
    follower: Follower, tensor: Tensor, numbers: Tensor, image_size: Size
) -> CellPlaces | None:
    """Where a tensor's cells lie, from its numbers as (B, C, h, w). None if they have no places."""
    cells = follower.numbering.of_cells(numbers[:1], [1])[0, 0].expand(numbers.shape[2:])
    places = CellPlaces(follower.numbering.field(cells), image_size, follower.varies(tensor))
    return places if places.can_be_drawn else None


def image_size_of(model: Architecture) -> Size:
    if reason := unfit_axes({2}, model.num_axes):
        raise NotApplicable(f"A grid's cells cannot be followed: {reason}.")
    _, height, width = model.input_shape
    return height, width


def _grid_at(
    vertex: _Vertex, survey: _Survey, follower: Follower, image_size: Size
) -> FeatureGrid | None:
    reading, tensor = survey.first_read[vertex]
    numbers = follower.numbers_of(tensor)[:1]
    for layout, size, first_patch in _arrangements(numbers, follower, image_size):
        cells = as_grid(numbers, layout, size, first_patch)
        if size != (1, 1) and places_in(follower, tensor, cells, image_size):
            name, made_by = survey.names[vertex], survey.made_by.get(vertex, "")
            return FeatureGrid(name, size, layout, reading, made_by, first_patch)
    return None


def _arrangements(
    numbers: Tensor, follower: Follower, image_size: Size
) -> Iterator[tuple[GridLayout, Size, int]]:
    """The ways in which a tensor may hold a grid, each with the index of its first patch."""
    shape, least = numbers.shape, compact(numbers).shape
    if numbers.ndim == 4:
        if least[1:] == (*shape[1:3], 1) and least[1] > 1:
            yield "channels last", (shape[1], shape[2]), 0
        elif least[2:] == shape[2:]:
            yield "channels first", (shape[2], shape[3]), 0
    elif numbers.ndim == 3 and least[2] == 1 and least[1] > 1:
        patches = numbers[0, :, 0].nonzero()[:, 0].tolist()
        first, count = patches[0], patches[-1] + 1 - patches[0]
        field = follower.numbering.field(numbers[:, first : first + count, 0])
        lattice = CellPlaces(field, image_size).stretched if len(patches) == count else None
        if lattice and lattice.size[0] * lattice.size[1] == count:
            yield "tokens", lattice.size, first
        elif size := token_grid(count, image_size):  # behind a warp
            yield "tokens", size, first
