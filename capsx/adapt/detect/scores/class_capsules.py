"""Finding the last layer of capsules, and telling its axis of classes from its dimensions."""

from typing import Any

from torch import Tensor

from capsx.adapt.detect.squashes import Squash, sums_to_one
from capsx.adapt.record.graph import PRODUCTS, Graph, Node, ancestors, calls_of, moved_from, reach
from capsx.adapt.run.places import Place
from capsx.core import CapsxError
from capsx.core.errors import unknown_name


def place_of(where: Any, tensor: Tensor, batch: int, dim_axis: int | None = None) -> Place | None:
    """The tensor as (B, J) or (B, J, D), if it can be. `dim_axis` is D, if that is known."""
    axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
    first = next((axis for axis in axes if tensor.shape[axis] == batch), None)
    if batch == 1 and tensor.shape[:1] == (1,):
        first, axes = 0, [0, *axes]
    if first is None or len(axes) > 3 or not tensor.is_floating_point():
        return None
    rest = sorted((axis for axis in axes if axis != first), key=lambda axis: axis == dim_axis)
    return Place(where, (first, *rest), tuple(tensor.shape[axis] for axis in rest) or (1,))


def squash_of(node: Node, squashes: list[Squash]) -> Squash | None:
    """The squash whose result the node holds."""
    moved = moved_from(node)
    return next((squash for squash in squashes if squash.after in moved), None)


def arranged(node: Node, place: Place, squashes: list[Squash]) -> Place:
    """Capsules are (B, J, D), unless their squash, and the routing, show them to be (B, D, J)."""
    if len(place.sizes) == 1:
        return place.as_one_capsule()
    squash = squash_of(node, squashes)
    if squash and is_squashed_across(squash, place) and not _routes_to(squash, *place.sizes):
        return place.transposed()
    return place


def is_squashed_across(squash: Squash, place: Place) -> bool:
    """Whether the squash runs along the axis that `place` takes for the capsules."""
    count, dimensions = place.sizes
    return count > 1 and squash.after.value.shape[squash.axis] == count != dimensions


def is_last_layer(node: Node, squashes: list[Squash], graph: Graph) -> bool:
    """Whether the node holds squashed sums of votes, which go on to no other squash."""
    squash = squash_of(node, squashes)
    if squash is None or not _sums_votes(squash):
        return False
    later = set(graph.descendants(squash.after)[1:])
    return not any(other.before in later for other in squashes)


def named_capsules(graph: Graph, name: str, squashes: list[Squash]) -> tuple[Place, Node]:
    """What the module that the user named returned last, be it after its activations."""
    if name not in graph.module_calls:
        raise unknown_name("module that runs, or output, for capsules=", name, graph.module_calls)
    _given, result = calls_of(graph.module_calls, name, "capsules")[-1]
    found = capsules_in(result, graph.batch, squashes)
    _inputs, results = graph.module_tensors[name][-1]
    if found is None:
        others = [each for node in results if (each := capsules_in(node, graph.batch, squashes))]
        found = others[0] if len(others) == 1 else None
    if found is None:
        shapes = " and ".join(str(tuple(node.value.shape)) for node in results)
        raise CapsxError(
            f"capsules={name!r} gives {shapes} for {graph.batch} images. Name the module or the "
            "output that gives (B, capsules, dimensions). If none does, have forward return them."
        )
    return found


def capsules_in(node: Node, batch: int, squashes: list[Squash]) -> tuple[Place, Node] | None:
    """The node as (B, J, D), or as it was before it was flattened."""
    for each in reversed(moved_from(node)):
        place = place_of(each.tap, each.value, batch)
        if each.tap and place and each.value.numel() == node.value.numel():
            squash = squash_of(each, squashes)
            is_one = squash and (squash.after.value.shape[squash.axis],) == place.sizes
            if len(place.sizes) == 2 or is_one:
                return arranged(each, place, squashes), each
    return None


def capsules_under(head: Node, batch: int, squashes: list[Squash]) -> tuple[Place, Node] | None:
    """The capsules that a dense head reads: the last that were squashed, or one for each score."""
    earlier = set(ancestors(head))
    before = [squash for squash in squashes if squash.after in earlier]
    if before:
        last = max(before, key=lambda squash: squash.after.order)
        return capsules_in(last.after, batch, squashes) if _sums_votes(last) else None
    if head.name == "linear" and head.value.ndim == 3 and head.value.shape[-1] == 1:
        return capsules_in(head.parents[0], batch, squashes)
    return None


def _since_weights(squash: Squash) -> list[Node]:
    """What leads to the squash, back to the last weights that are no bias."""

    def step(node: Node) -> list[Node]:
        return [] if node.parameters and node.name not in ("add", "iadd") else node.parents

    return reach([squash.before], step)


def _sums_votes(squash: Squash) -> bool:
    """Primary capsules come straight from a layer, and routed ones from a sum over children."""
    return any(node.name in (*PRODUCTS, "sum", "mean") for node in _since_weights(squash))


def _routes_to(squash: Squash, count: int, other: int) -> bool:
    """Whether the couplings show that there are `count` parents, and not `other`."""
    softmaxes = [node for node in _since_weights(squash) if node.name == "softmax"]
    if not softmaxes:
        return False
    couplings = softmaxes[-1].value.detach()
    if other not in couplings.shape:
        return count in couplings.shape
    return couplings.shape.count(count) == 1 and sums_to_one(
        couplings, couplings.shape.index(count)
    )
