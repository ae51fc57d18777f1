"""One recorded forward pass: every tensor that depends on the input, and what it was made from."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from capsx.adapt.record.placing import Placement
from capsx.adapt.record.taps import Tap
from capsx.core import CapsxError
from capsx.runtime.watching import (
    ModuleCall,
    autograd_steps,
    is_in_place,
    name_of,
    substitute,
    tensors_in,
    watching_modules,
)

#: Functions that only move or repeat values.
MOVES = {
    *("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis", "t", "T", "mT"),
    *("cat", "concat", "concatenate", "stack", "split", "chunk", "unbind", "tensor_split"),
    *("getitem", "narrow", "select", "index_select", "gather", "unfold", "pad"),
    *("expand", "expand_as", "broadcast_to", "repeat", "repeat_interleave", "tile"),
    *("contiguous", "clone", "detach", "data"),
}
#: Functions that change no value here, since the model is in eval mode and float32.
COPIES = {"to", "type", "type_as", "float", "double", "cpu", "cuda", "dropout", "dropout2d"}
COPIES |= {"dropout1d", "dropout3d"}
PRODUCTS = {"matmul", "rmatmul", "bmm", "einsum", "mm", "tensordot", "baddbmm"}
MULTIPLICATIONS = {"mul", "rmul", "imul", "multiply"}
DIVISIONS = {"div", "truediv", "itruediv", "true_divide", "divide"}
ADDITIONS = {"add", "radd", "iadd"}
_TO_OUTSIDE = {"numpy", "__array__", "tolist", "item"}
_FROM_OUTSIDE = {"tensor", "as_tensor", "asarray", "from_numpy", "new_tensor"}
#: A torch function, its arguments and its keywords.
Call = tuple[Any, tuple[Any, ...], dict[str, Any]]


@dataclass(eq=False, repr=False)  # a repr would spell out every path to the image
class Node:
    """A tensor of the pass, and the call that made it."""

    tap: Tap | None  #: None for the input, and for what came out of code that cannot be watched
    value: Tensor
    parents: list["Node"] = field(default_factory=list)
    parameters: list[nn.Parameter] = field(default_factory=list)
    #: The function and its arguments, with nodes in place of their tensors.
    call: Call = (None, (), {})
    module: str = ""  #: the innermost module that was running
    order: int = 0
    #: False under no_grad or inside an autograd.Function, where a replacement gets no gradient.
    differentiable: bool = field(default_factory=torch.is_grad_enabled)
    #: Those of the call's other tensors that this pass made too, by their ids.
    constants: dict[int, "Node"] = field(default_factory=dict)
    #: Whether it required a gradient when it was overwritten, and `value` became a copy.
    was_attached: bool = False

    @property
    def has_gradient(self) -> bool:
        return self.value.requires_grad or self.was_attached

    @property
    def name(self) -> str:
        return self.tap.function.strip("_") if self.tap else ""

    @property
    def moves(self) -> bool:
        return self.name in MOVES or self.name in COPIES

    @property
    def works_in_place(self) -> bool:
        _function, _args, kwargs = self.call
        return self.tap is not None and is_in_place(self.tap.function, kwargs)

    def __str__(self) -> str:
        return f"{tuple(self.value.shape)} in {self.module or 'forward'}"

    @property
    def first_argument(self) -> Any:
        _function, args, _kwargs = self.call
        return args[0]

    def call_with(self, stand_in: Callable[["Node | Tensor"], Tensor]) -> Call:
        """Its call, with a stand-in for each node and each other tensor among the arguments."""
        return substitute(self.call, Node | Tensor, stand_in)

    def among(self, result: Any) -> Any:
        """Its own part of what its function returned."""
        return result[self.tap.output] if self.tap and isinstance(result, tuple | list) else result


def reach(start: Iterable[Node], step: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """`start` and all that `step` leads to, in the order in which they were computed."""
    found, pending = set(), list(start)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += step(node)
    return sorted(found, key=lambda node: node.order)


def value_of(argument: Node | Tensor) -> Tensor:
    return argument.value if isinstance(argument, Node) else argument


def ancestors(*nodes: Node) -> list[Node]:
    return reach(nodes, lambda node: node.parents)


def moved_from(node: Node) -> list[Node]:
    """The node, and those whose values were only moved to make it."""
    return reach([node], lambda each: each.parents if each.moves else ())


class Graph(TorchFunctionMode):
    """Records `run(given)`. The parameters must not require gradients, and `given` should.

    With `bridges_gaps`, a batch that appears from nowhere, as from NumPy, is taken to be made of
    what last left torch.
    """

    def __init__(
        self,
        run: Callable[[Tensor], Any],
        given: Tensor,
        module: nn.Module,
        notes: dict[str, str],
        bridges_gaps: bool = False,
    ) -> None:
        super().__init__()
        self._placement = Placement(given.device, notes)
        self.batch, self.nodes = len(given), [Node(None, given)]
        self.num_axes = given.ndim - 2
        #: How many axes a grid may have. Networks often give a signal a second, to use `Conv2d`.
        self.grid_axes = (2,) if self.num_axes == 2 else (1, 2, 3)
        self.children: dict[Node, list[Node]] = defaultdict(list)
        #: For each module, the first input and output of each of its calls.
        self.module_calls: dict[str, list[tuple[Node | None, Node | None]]] = defaultdict(list)
        #: For each module, all the inputs and outputs of each of its calls.
        self.module_tensors: dict[str, list[tuple[list[Node], list[Node]]]] = defaultdict(list)
        self._known = {id(given): (given, self.nodes[0])}
        #: What the pass made without the image, such as the first couplings. They have no parents.
        self.constants: list[Node] = []
        self._known_constants: dict[int, tuple[Tensor, Node]] = {}
        self.calls: Counter[str] = Counter()  #: how often each torch function was called
        self._bridges_gaps = bridges_gaps
        self.left_torch: list[Node] = []  #: what was turned into arrays or numbers
        modules = dict(module.named_modules())
        with watching_modules(modules, on_end=self._note_call) as self._running, self:
            self.output = run(given)
        for _, tensor in tensors_in(self.output):
            self._add_if_unseen(tensor)

    def node_of(self, tensor: Tensor) -> Node | None:
        if id(tensor) not in self._known:
            return None
        _tensor, node = self._known[id(tensor)]
        return node

    def convolves_a_grid(self, node: Node) -> bool:
        return any(node.name == f"conv{count}d" for count in self.grid_axes)

    def descendants(self, *nodes: Node) -> list[Node]:
        return reach(nodes, lambda node: self.children[node])

    def is_reached_without(self, skipped: Node, end: Node) -> bool:
        """Whether the input reaches `end` by a path that does not go through `skipped`."""
        return self.nodes[0] in reach([end], lambda node: () if node is skipped else node.parents)

    def moved_to(self, *nodes: Node) -> list[Node]:
        return reach(nodes, lambda node: (child for child in self.children[node] if child.moves))

    @property
    def _innermost(self) -> str:
        return self._running[-1].name if self._running else ""

    def _note_call(self, call: ModuleCall) -> None:
        given, result = call.args, call.output
        self.module_calls[call.name].append((self._first_node(given), self._first_node(result)))
        self.module_tensors[call.name].append((self._nodes_in(given), self._nodes_in(result)))

    def _nodes_in(self, thing: Any) -> list[Node]:
        return [node for _, tensor in tensors_in(thing) if (node := self.node_of(tensor))]

    def _first_node(self, thing: Any) -> Node | None:
        tensors = [tensor for _, tensor in tensors_in(thing)]
        return self.node_of(tensors[0]) if tensors else None

    def _add(self, node: Node) -> Node:
        node.order, node.module = len(self.nodes), self._innermost
        self.nodes.append(node)
        self._known[id(node.value)] = (node.value, node)  # kept alive, so that the id stays its own
        for parent in node.parents:
            self.children[parent].append(node)
        return node

    def _add_constant(self, node: Node) -> None:
        node.module = self._innermost
        self.constants.append(node)
        self._known_constants[id(node.value)] = (node.value, node)

    def _constant_of(self, tensor: Tensor) -> Node | None:
        if id(tensor) not in self._known_constants or self.node_of(tensor):
            return None
        _tensor, node = self._known_constants[id(tensor)]
        return node

    def _keep_value(self, node: Node, tensor: Tensor, overwriting: str) -> None:
        """Copy a tensor that is about to be changed in place.

        A feature map that only an in-place ReLU reads keeps its rectified values instead. No
        detector needs the others, and they would be half the memory of a VGG's recording.
        """
        node.value, node.was_attached = tensor.detach(), tensor.requires_grad
        is_feature_map = (
            node.name in (f"conv{self.num_axes}d", "batch_norm")
            and tensor.ndim == self.num_axes + 2
        )
        if not (is_feature_map and overwriting.strip("_") == "relu" and not self.children[node]):
            node.value = node.value.clone()

    def _add_if_unseen(self, tensor: Tensor) -> None:
        """Give a node to what came of the image through code that cannot be watched."""
        if self.node_of(tensor):
            return
        if torch.is_grad_enabled() and tensor.grad_fn is not None:
            self._add(Node(None, tensor, self._unseen_sources(tensor)))
        elif self._bridges_gaps and self.left_torch and tensor.shape[:1] == (self.batch,):
            made = self._constant_of(tensor)
            is_from_outside = made is None or made.name in _FROM_OUTSIDE
            if is_from_outside and not isinstance(tensor, nn.Parameter):
                self._add(Node(None, tensor, list(dict.fromkeys(self.left_torch))))

    def _unseen_sources(self, tensor: Tensor) -> list[Node]:
        """What autograd says a tensor came from, when TorchScript or a custom Function made it."""
        made_by = {
            tensor.grad_fn: node for tensor, node in self._known.values() if node.differentiable
        }
        found = [made_by[step] for step in autograd_steps(tensor, made_by) if step in made_by]
        return found or self.nodes[:1]

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(function), kwargs or {}
        self.calls[name] += 1
        given = [tensor for _, tensor in tensors_in((args, kwargs))]
        for tensor in given:
            self._add_if_unseen(tensor)
        # The argument of expand_as and its like lends only its shape.
        sources = given[:1] if name.endswith(("_as", "_like")) or name == "to" else given
        parents = list(dict.fromkeys(filter(None, map(self.node_of, sources))))
        if name in _TO_OUTSIDE:
            self.left_torch += parents
        if name.startswith("new_") or name.endswith("_like"):
            parents, sources = [], []
        call = (function, *substitute((args, kwargs), Tensor, lambda t: self.node_of(t) or t))
        constants = {id(t): node for t in sources if (node := self._constant_of(t))}
        in_place = is_in_place(name, kwargs)
        if in_place and args:  # nn.init passes its tensor by name
            overwritten = self.node_of(args[0]) or self._constant_of(args[0])
            if overwritten:
                self._keep_value(overwritten, args[0], name)
        result = self._placement.run(function, args, kwargs)
        parameters = [tensor for tensor in given if isinstance(tensor, nn.Parameter)]
        outputs = result if isinstance(result, tuple | list) else [result]
        if in_place:
            outputs = args[:1]
        for index, output in enumerate(outputs):
            if not isinstance(output, Tensor):
                continue
            is_known = self.node_of(output) or (not parents and self._constant_of(output))
            if in_place or not is_known:
                tap = Tap(name, self.calls[name], index)
                node = Node(tap, output, parents, parameters, call, constants=constants)
                if parents:
                    self._add(node)
                else:
                    self._add_constant(node)
        return result


def calls_of(
    recorded: Mapping[str, list[tuple[Any, Any]]], name: str, argument: str
) -> list[tuple[Any, Any]]:
    """What went in and came out at each call of the module that the user named in `argument`."""
    calls = [(given, result) for given, result in recorded.get(name, []) if given and result]
    if not calls:
        raise CapsxError(f"{argument}={name!r} is not run on the image by forward.")
    return calls


def constants_of(node: Node) -> list[Tensor]:
    """The tensors in the node's call that do not depend on the image, such as weights and labels."""
    _function, *arguments = node.call
    found: list[Tensor] = []
    substitute(arguments, Tensor, found.append)
    return found


@torch.no_grad()
def replay(
    steps: list[Node],
    given: dict[Node, Tensor],
    change_constant: Callable[[Tensor], Tensor] = lambda constant: constant,
) -> Tensor:
    """The value of the last step, had the nodes in `given` held those values."""
    values = dict(given)

    def stand_in(argument: Node | Tensor) -> Tensor:
        if isinstance(argument, Tensor):
            return change_constant(argument).clone()
        return values.get(argument, argument.value).clone()  # the call may work in place

    for node in steps:
        function, args, kwargs = node.call_with(stand_in)
        result = node.among(Placement(node.value.device).run(function, args, kwargs))
        values[node] = args[0] if result is None else result
    return values[steps[-1]]
