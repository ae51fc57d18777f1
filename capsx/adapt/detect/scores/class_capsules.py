"""Finding the last layer of capsules, and telling its axis of classes from its dimensions."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from capsx.adapt.detect.routing.couplings import shares_of
from capsx.adapt.detect.scores.experiments import (
    Recorded,
    capsule_of_each_class,
    follows,
    has_weights,
    is_layer,
    turns_with,
)
from capsx.adapt.detect.squashes import Squash, sums_to_one
from capsx.adapt.record.graph import (
    DIVISIONS,
    PRODUCTS,
    Graph,
    Node,
    ancestors,
    calls_of,
    moved_from,
    reach,
)
from capsx.adapt.run.places import Place
from capsx.core import CapsxError
from capsx.core.errors import unknown_name

#: The most capsules that a last layer may have beyond its classes', such as for the background.
_MOST_SPARE = 8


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


def measured_capsules(scores: Recorded, squashes: list[Squash], graph: Graph) -> Recorded | None:
    """The capsules of whose lengths alone the scores are an order-keeping function."""
    squashed = {squash.after for squash in squashes}
    last_steps = reach(
        [scores.node], lambda node: () if is_layer(node) or node in squashed else node.parents
    )
    # A multiple of the capsules passes too, so what the squash gave is tried first.
    for node in sorted(last_steps[-2::-1], key=lambda node: squash_of(node, squashes) is None):
        if node.name == "abs" or graph.is_reached_without(node, scores.node):
            continue
        for place in _arrangements(node, scores.place.sizes[0], graph.batch):
            found = Recorded(node, place)
            if place.sizes[0] == scores.place.sizes[0] and follows(scores, found, graph):
                return found
            own = for_each_class(found, scores, graph.batch, by_length=True)
            if own and own.place.rows and follows(scores, own, graph):
                return own
    return None


def for_each_class(
    capsules: Recorded, scores: Recorded, batch: int, by_length: bool
) -> Recorded | None:
    """The capsule that decides each class's score, if each has one."""
    count, classes = capsules.place.sizes[0], scores.place.sizes[0]
    if len(scores.place.sizes) > 1 or not 1 < classes <= count <= classes + _MOST_SPARE:
        return None
    earlier = ancestors(scores.node)
    if capsules.node in earlier:
        rows = capsule_of_each_class(capsules, scores, batch, by_length)
    else:  # as in self-routing, whose poses go nowhere, so their activations stand in for them
        places = ((node, place_of(node.tap, node.value, batch)) for node in reversed(earlier))
        vectors = (Recorded(node, p) for node, p in places if p and p.sizes == (count,))
        activations = next(vectors, None)
        if activations is None or count == classes:
            return capsules if activations else None
        activations.place = replace(activations.place, sizes=(count, 1))
        rows = capsule_of_each_class(activations, scores, batch, by_length=True)
    return Recorded(capsules.node, capsules.place.with_rows(rows)) if rows else None


def squashed_heads(end: Node, squashes: list[Squash], batch: int, is_dense: bool) -> list[Recorded]:
    """The last squashed sums of votes before `end`, in order. Only a dense head may mix them."""
    earlier = ancestors(end)
    reached = [squash for squash in squashes if squash.after in earlier]
    later_steps = [squash.before for squash in reached]
    if not is_dense:
        # Votes, and sums of votes that are left unsquashed, lead to another layer of capsules.
        wide = [node for node in earlier if node.value.numel() > end.value.numel()]
        later_steps += [node for node in wide if is_layer(node) or _is_unsquashed_sum(node, batch)]
    inner = set(ancestors(*later_steps))
    last = [squash.after for squash in reached if squash.after not in inner and _sums_votes(squash)]
    found = [capsules_in(node, batch, squashes) for node in last]
    return [Recorded(node, place) for place, node in filter(None, found)]


def centres_of_votes(scores: Recorded, graph: Graph) -> list[Recorded]:
    """For each head, the last mean of its votes, as in EM, where the scores are no lengths."""
    used = set(ancestors(scores.node))
    inner = set(ancestors(*(parent for node in used if is_layer(node) for parent in node.parents)))
    found = []
    for votes in reversed(graph.nodes):
        if votes not in inner and has_weights(votes):
            centres = _centres_of(votes, scores, graph)
            if centres and (votes in used or _shares_couplings(centres.node, votes, used)):
                found.append(centres)
                inner.update(ancestors(centres.node))  # what it is made from is no other head
    return found[::-1]


def _centres_of(votes: Node, scores: Recorded, graph: Graph) -> Recorded | None:
    classes = scores.place.sizes[0]
    # Couplings, gains and spreads are never negative, so this holds them as they were.
    steps = reach([votes], lambda node: filter(_carries_votes, graph.children[node]))
    for node in reversed(steps[1:]):
        is_sum = _adds_up(node) and _arrangements(node, classes, graph.batch)
        if is_sum and turns_with(votes, _up_to(node, steps)):
            # The sum may yet be divided by the couplings' total.
            mean = next((n for n in graph.children[node] if _divides_capsules(n, node)), node)
            ways = [Recorded(mean, each) for each in _arrangements(mean, classes, graph.batch)]
            own = [for_each_class(way, scores, graph.batch, by_length=False) for way in ways]
            # Where the experiment shows nothing, the other axis is no guess to fall back on.
            own += [way for way in ways[:1] if way.place.sizes[0] == classes]
            return next(filter(None, own), None)
    return None


def _shares_couplings(centres: Node, votes: Node, used: set[Node]) -> bool:
    weights = set(ancestors(centres)).difference(ancestors(votes))
    return any(shares_of(node) for node in weights & used)


def _arrangements(node: Node, classes: int, batch: int) -> list[Place]:
    """Each way to take the node for capsules, one for each class and perhaps a few more."""
    if node.tap is None or not node.value.is_floating_point():
        return []
    place, places = place_of(node.tap, node.value, batch), []
    axes = tuple(axis for axis, size in enumerate(node.value.shape) if size > 1)
    if place and len(place.sizes) == 2:
        places = [place, place.transposed()]
    elif place and place.sizes != (1,):
        places = [place.as_one_capsule()]
    elif len(axes) == 4:
        images, count, rows, columns = (node.value.shape[axis] for axis in axes)
        if images == batch and rows == columns:
            places = [Place(node.tap, axes, (count, rows * columns))]
    return [each for each in places if 0 <= each.sizes[0] - classes <= _MOST_SPARE]


def _carries_votes(node: Node) -> bool:
    return not is_layer(node) and node.value.is_floating_point() and bool((node.value < 0).any())


def _up_to(last: Node, steps: list[Node]) -> list[Node]:
    needed = set(ancestors(last))
    return [node for node in steps[1:] if node in needed]


def _adds_up(node: Node) -> bool:
    return not node.moves and any(p.value.numel() > node.value.numel() for p in node.parents)


def _is_unsquashed_sum(node: Node, batch: int) -> bool:
    place = place_of(node.tap, node.value, batch)
    return bool(place and len(place.sizes) == 2 and _adds_up(node) and _carries_votes(node))


def _divides_capsules(step: Node, capsules: Node) -> bool:
    if step.name not in DIVISIONS or step.value.shape != capsules.value.shape:
        return False
    others = [parent for parent in step.parents if parent is not capsules]
    is_smaller = all(other.value.numel() < capsules.value.numel() for other in others)
    return is_smaller and capsules not in ancestors(*others)  # as it would be for their length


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
    softmaxes = [node for node in _since_weights(squash) if shares_of(node)]
    if not softmaxes:
        return False
    couplings = softmaxes[-1].value.detach()
    if other not in couplings.shape:
        return count in couplings.shape
    return couplings.shape.count(count) == 1 and sums_to_one(
        couplings, couplings.shape.index(count)
    )
