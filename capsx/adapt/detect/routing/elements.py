"""Following single elements through recorded calls, by giving the calls numbered elements.

All of it is in float64, which holds the numbers exactly, and on the CPU, since MPS has no float64.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from capsx.adapt.record.graph import COPIES, Graph, Node, ancestors, value_of
from capsx.adapt.run.routed_layers import Elements

#: These scale a whole vector at once, so each element follows the others a little.
_NORMALISING = {"normalize", "layer_norm"}
_UNWATCHED = "a part of it runs in code that cannot be watched, such as TorchScript"
_UNCHANGING = {*COPIES, "detach", "data"}


class Unreadable(Exception):
    """The routing cannot be read. The message is the reason, as a clause for a user."""


def numbered(node: Node) -> Tensor:
    """0, 1, 2 and so on, in the node's shape."""
    return torch.arange(node.value.numel()).reshape(node.value.shape)


def random_like(node: Node, seed: int = 0) -> Tensor:
    """From 0 to 1."""
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(node.value.shape, generator=generator, dtype=torch.float64)


def whole(ratios: Tensor) -> Tensor | None:
    """As integers, if that is what they are."""
    rounded = ratios.round()
    return rounded.long() if (ratios - rounded).abs().max() < 1e-2 else None


def between(graph: Graph, first: Node, last: Node) -> list[Node]:
    """The steps that lead from `first` to `last`, which is among them."""
    before = set(ancestors(last))
    return [node for node in graph.descendants(first)[1:] if node in before]


def rerun(
    steps: Sequence[Node], given: Mapping[Node, Tensor], weights_of_1: bool = False
) -> Tensor:
    """The value of the last step had the nodes in `given` held those values. Nothing is detached."""
    values = dict(given)
    for step in steps:
        values[step] = _rerun_step(step, values, weights_of_1)
    return values[steps[-1]]


def _rerun_step(step: Node, values: Mapping[Node, Tensor], weights_of_1: bool = False) -> Tensor:
    if step.tap is None:
        raise Unreadable(_UNWATCHED)

    def stand_in(argument: Node | Tensor) -> Tensor:
        node = argument if isinstance(argument, Node) else step.constants.get(id(argument))
        if node is not None and node in values:
            return values[node]
        value = value_of(argument).detach().cpu()
        if not value.is_floating_point():
            return value
        return torch.ones_like(value).double() if weights_of_1 else value.double()

    if step.name in _UNCHANGING:
        return stand_in(step.first_argument)
    if step.name in ("view", "view_as"):  # the stand-in's strides may allow no view
        return stand_in(step.first_argument).reshape(step.value.shape)
    function, args, kwargs = step.call_with(stand_in)
    if step.works_in_place:
        args = (args[0].clone(), *args[1:])
    result = step.among(function(*args, **kwargs))
    return args[0] if result is None else result


def keeps_places(steps: Sequence[Node], source: Node) -> bool:
    """Whether redrawing some elements of `source` changes the result, and in their places only."""
    has_effect = False
    with suppress(Unreadable, RuntimeError):
        values = 20 * random_like(source) - 10
        before = rerun(steps, {source: values})
        for seed in range(1, 2 + 200 // values.numel()):  # a small tensor may pass once by chance
            is_redrawn = random_like(source, seed) < 0.5
            places = _spread(is_redrawn, steps[-1])
            after = rerun(steps, {source: values.where(~is_redrawn, -values / 2)})
            has_changed = ~after.isclose(before, rtol=1e-12, atol=0, equal_nan=True)
            if (has_changed & ~places).any():
                return False
            has_effect |= bool(has_changed.any())
    return has_effect


def _spread(values: Tensor, step: Node) -> Tensor:
    shape = step.value.shape
    return values.reshape(shape) if values.numel() == shape.numel() else values.expand(shape)


def origins(graph: Graph, source: Node, target: Node) -> Tensor | None:
    """For each element of `target`, the element of `source` that was moved and changed to give it.

    It is −1 where there is none, and None if there is none for any.
    """
    tags = {source: numbered(source).double() + 1}
    for step in between(graph, source, target):
        known = [parent for parent in step.parents if parent in tags]
        if known and step.moves:
            untagged = {
                parent: torch.zeros(parent.value.shape, dtype=torch.float64)
                for parent in step.parents
                if parent.value.is_floating_point()
            }
            tags[step] = _rerun_step(step, untagged | tags)
        elif step.value.is_floating_point():
            kept = [
                _spread(tags[parent], step)
                for parent in known
                if step.name in _NORMALISING or keeps_places([step], parent)
            ]
            if kept and all(torch.equal(kept[0], other) for other in kept):
                tags[step] = kept[0]
    return tags[target].long() - 1 if target in tags else None


def tapped(node: Node, indices: Tensor) -> Elements:
    """How to read the elements at these (B, ...) flat indices, in a pass of any number of images."""
    images, size = len(indices), node.value.numel()
    if node.tap is None:
        raise Unreadable(_UNWATCHED)
    first = indices[0].clone()
    if images == 1 or (indices == first).all():
        return Elements(node.tap, 1, size, first, is_shared=images > 1)
    inner = int((indices[1] - first).flatten()[0])
    if inner > 0 and size % (images * inner) == 0:
        places = first // (images * inner) * inner + first % inner
        elements = Elements(node.tap, size // (images * inner), inner, places)
        if torch.equal(elements.read(numbered(node), images), indices):
            return elements
    raise Unreadable(f"the images of a batch cannot be told apart in the tensor of {node}")
