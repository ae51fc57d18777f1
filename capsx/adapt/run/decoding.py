"""Finding someone else's decoder, and making it decode any masked capsules."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from capsx.adapt.record.graph import Graph, Node, ancestors, tensors_in
from capsx.adapt.record.taps import ARGUMENT, Swapping, Tap
from capsx.adapt.run.labels import Labels, label_forms
from capsx.adapt.run.runner import Runner

#: Ways to hand over (B, J, D) capsules.
_FORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "as they are": lambda capsules: capsules,
    "flat": lambda capsules: capsules.flatten(1),
    "columns": lambda capsules: capsules[..., None],
    "transposed": lambda capsules: capsules.mT.flatten(1),
    "one capsule": lambda capsules: capsules.sum(dim=1),
}
_METHODS = ("decode", "reconstruct", "reconstruction")


@dataclass
class Decoding:
    """Runs a decoder, with our masked capsules put in at its first weights, after its own mask."""

    #: A part of the module by name, any function, or None for the whole forward pass.
    target: str | Callable[..., Any] | None
    labels: Labels
    form: str = "as they are"
    output: tuple[Any, ...] = ()
    entry: Tap | None = None
    entry_form: str = "flat"
    ends_in_sigmoid: bool = False

    def call(self, runner: Runner, given: Tensor) -> Any:
        if self.target is None:
            return runner.call(given, self.labels)
        function = resolve(runner.module, self.target)
        return function(_FORMS[self.form](given), *self.labels.arguments(given))

    def decode(self, runner: Runner, capsules: Tensor) -> Tensor:
        """(B, C·H·W) from masked (B, J, D), for a batch of a size that the model accepts."""
        entering = _FORMS[self.entry_form](capsules)
        swaps = [(self.entry, lambda own: entering.reshape(own.shape))] if self.entry else []
        given = capsules if self.target else runner.blank(len(capsules))
        with Swapping(list(swaps)):
            output = self.call(runner, given)
        return dict(tensors_in(output))[self.output].reshape(len(capsules), -1)

    def __str__(self) -> str:
        return (
            "inside forward"
            if self.target is None
            else getattr(self.target, "__name__", str(self.target))
        )


def resolve(module: nn.Module, target: str | Callable[..., Any]) -> Callable[..., Any]:
    return attrgetter(target)(module) if isinstance(target, str) else target


def find_decoder(
    runner: Runner, graph: Graph, capsules: Tensor, capsules_tap: Tap | None, named: Any
) -> Decoding | None:
    """`capsules` are those of the recorded pass, `graph`."""
    size, classes = math.prod(runner.input_shape), capsules.shape[1]
    for decoding in _candidates(runner, graph, classes, named):
        given = (capsules if decoding.target else graph.nodes[0].value).detach().requires_grad_()
        try:
            traced = Graph(partial(decoding.call, runner), given, runner.module)
        except Exception:  # not the way to call it
            continue
        start = next(
            (n for n in traced.nodes if n.tap == (None if decoding.target else capsules_tap)), None
        )
        for path, tensor in tensors_in(traced.output):
            node = traced.node_of(tensor)
            if (
                start
                and node
                and tensor.numel() == len(capsules) * size
                and _enter(decoding, traced, start, node, capsules)
            ):
                decoding.output = path
                return decoding
    return None


def _candidates(runner: Runner, graph: Graph, classes: int, named: Any) -> Iterator[Decoding]:
    targets = [named]
    if named is None:
        yield from (Decoding(None, labels) for labels in label_forms(runner.module, [classes]))
        idle = [
            name
            for name, part in runner.module.named_modules()
            if name and name not in graph.module_calls
        ]
        methods = [name for name in _METHODS if callable(getattr(runner.module, name, None))]
        targets = [*methods, *idle]
    for target in targets:
        for labels in label_forms(resolve(runner.module, target), [classes]):
            yield from (Decoding(target, labels, form) for form in _FORMS)


def _enter(decoding: Decoding, graph: Graph, start: Node, end: Node, capsules: Tensor) -> bool:
    """Find the decoder's first weights, and check that what reaches them is masked capsules."""
    after = set(graph.descendants(start)[1:])
    path = [node for node in ancestors(end) if node in after]
    first = next((node for node in path if node.parameters and node.tap), None)
    if first is None or first.tap is None or not isinstance(first.call[1][0], Node):
        return False
    arrived = first.call[1][0].value.detach().reshape(len(capsules), -1)
    for form in ("flat", "transposed", "one capsule"):
        options = capsules if form == "one capsule" else _FORMS[form](capsules)[:, None]
        options = torch.cat([options, options.sum(dim=1, keepdim=True)], dim=1)
        if options.shape[2] != arrived.shape[1] or not arrived.any():
            continue
        alike = torch.isclose(options, arrived[:, None], rtol=1e-3, atol=0) | (
            arrived[:, None] == 0
        )
        if alike.all(dim=2).any(dim=1).all():
            decoding.entry, decoding.entry_form = (
                Tap(first.tap.function, first.tap.call, ARGUMENT),
                form,
            )
            decoding.ends_in_sigmoid = [node for node in path if not node.moves][
                -1
            ].name == "sigmoid"
            return True
    return False
