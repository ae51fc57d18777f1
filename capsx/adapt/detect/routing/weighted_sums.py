"""Finding each round of routing: a sum of votes, weighed by couplings."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from capsx.adapt.detect.routing.couplings import are_gates, inputs_of, shares_of
from capsx.adapt.detect.routing.elements import Unreadable, numbered, rerun, whole
from capsx.adapt.record.graph import (
    ADDITIONS,
    DIVISIONS,
    MULTIPLICATIONS,
    PRODUCTS,
    Graph,
    Node,
    ancestors,
    constants_of,
    reach,
)
from capsx.core.routed_layers import TOLERANCE

_SUMS = {"sum", "mean"}
_MOST_STEPS = 24


@dataclass(eq=False)
class WeightedSum:
    """`path` multiplies `votes` by `couplings`, and perhaps by other factors, and adds them up."""

    couplings: Node
    path: list[Node]  #: from the couplings, which are left out, to the sum
    votes: Node  #: the couplings themselves, where they weigh the children's activations alone
    factors: list[Node]  #: whatever else is multiplied in and does not come from the couplings

    @property
    def result(self) -> Node:
        return self.path[-1]

    @property
    def has_votes(self) -> bool:
        return self.votes is not self.couplings

    @cached_property
    def is_by_agreement(self) -> bool:
        """Whether the weights come from the votes that they weigh."""
        return self.has_votes and self.votes in ancestors(self.couplings)

    @cached_property
    def has_shares(self) -> bool:
        return _are_shares(self.couplings)

    @cached_property
    def has_gates(self) -> bool:
        return not self.has_shares and are_gates(self.couplings)

    @property
    def is_over_children(self) -> bool:
        """Whether the weights in each sum are a softmax. This needs no children and no parents."""
        shares = shares_of(self.couplings)
        if shares is None or not shares.is_softmax or not shares.axes:
            return False
        couplings, sums = self.coupling_of_each_vote, self.sum_of_each_vote
        if couplings is None or sums is None:
            return False
        totals = sums.bincount(shares.uneven.flatten()[couplings])
        return bool((totals - 1).abs().max() <= TOLERANCE)

    @cached_property
    def coupling_of_each_vote(self) -> Tensor | None:
        if not self.has_votes:
            return numbered(self.couplings).flatten()
        return self.element_of_each_vote(self.couplings)

    def element_of_each_vote(self, factor: Node) -> Tensor | None:
        """The one element of `factor` that multiplies each element of the votes, if there is one."""
        numbers = numbered(factor).double()
        found = whole(self._weights({factor: numbers}) / self._scale)
        if found is None:
            return None
        # A mean of several numbers can be whole too, but then the mean of their squares is larger.
        squares = self._weights({factor: numbers.square()}) / self._scale
        return found if torch.allclose(squares, found.double().square(), 1e-14, 0.1) else None

    @cached_property
    def sum_of_each_vote(self) -> Tensor | None:
        """For each element of the votes, the element of the result to which it is added."""
        return whole(self._weights({}, numbered(self.result).double()) / self._scale)

    @cached_property
    def _scale(self) -> Tensor:
        return self._weights({})

    def _weights(self, given: dict[Node, Tensor], of_result: Tensor | int = 1) -> Tensor:
        """The result's flat gradient at the votes, with every factor 1 but for those given."""
        votes = _ones(self.votes).requires_grad_()
        values = {self.couplings: _ones(self.couplings), self.votes: votes} | given
        for earlier, step in pairwise([self.couplings, *self.path]):
            if step.name in ADDITIONS:  # of a constant, which is no part of the couplings
                values[step] = values[earlier].expand(step.value.shape)
                continue
            for side in _sides(step, earlier):
                source, *moves = moves_to(side, until=self.votes)
                values.setdefault(source, _ones(source))
                if moves:
                    values[side] = rerun(moves, values)
            values[step] = rerun([step], values)
        total = (values[self.result] * of_result).sum()
        return torch.autograd.grad(total, votes)[0].flatten()


def find_weighted_sums(
    graph: Graph, nodes: list[Node], used: set[Node], capsules: Node | None
) -> list[WeightedSum]:
    """Those whose weights are among `nodes` or are constants. Many are no routing."""
    users: dict[Node, list[Node]] = {}
    for node in [*graph.constants, *(node for node in graph.nodes if node in used)]:
        for source in inputs_of(node):
            users.setdefault(source, []).append(node)
    constants = [node for node in graph.constants if not node.moves]
    shares = [node for node in [*constants, *nodes] if _are_shares(node)]
    others = [node for node in nodes if not node.moves and products_with(node, graph)]
    others += [node for node in constants if node in users and are_gates(node)]
    found: dict[Node, list[WeightedSum]] = {}
    passed: set[Node] = set()  # where couplings are scaled or normalised again, the first count
    for couplings in dict.fromkeys(shares + others):
        if couplings in passed:
            continue
        later = set(reach([couplings], lambda node: users.get(node, [])))
        paths = [_completed(path, users, capsules) for path in _paths_to_sums(couplings, users)]
        sums = [each for path in paths if (each := _weighted_sum(couplings, path, later))]
        # EM also adds up its couplings times the children's activations, which are fewer.
        largest = max(sums, key=lambda each: each.votes.value.numel(), default=None)
        if largest and (largest := _as_weighing(largest)):
            found.setdefault(largest.result, []).append(largest)
            passed.update(step for path in paths for step in path)
    chosen = [max(rivals, key=_likelihood) for rivals in found.values()]
    return sorted(chosen, key=lambda each: each.result.order)


def products_with(node: Node, graph: Graph) -> list[Node]:
    """Where it, or a view of it, is multiplied by something else that depends on the image."""
    users = [user for form in graph.moved_to(node) for user in graph.children[form]]
    return [u for u in users if u.name in MULTIPLICATIONS | PRODUCTS and len(u.parents) > 1]


def _as_weighing(found: WeightedSum) -> WeightedSum | None:
    """None if the weights outnumber what they weigh, unless they share out activations."""
    couplings, weighed = found.couplings, moves_to(found.votes)[0]
    size = couplings.value.numel()
    if not (found.has_shares or found.has_gates):
        return found if size < found.votes.value.numel() else None
    if not found.factors and found.votes.value.numel() <= size and found.votes.value.min() >= 0:
        alone = WeightedSum(couplings, found.path, couplings, [weighed])
        with suppress(Unreadable, RuntimeError):
            activations = alone.element_of_each_vote(weighed)
            if activations is not None and len(activations.unique()) < size:
                return alone
    return found


def _likelihood(found: WeightedSum) -> tuple[bool, bool, int]:
    """Of the factors of one sum, the couplings are fewer than the votes, and more than the rest."""
    size = found.couplings.value.numel()
    is_weight = found.has_shares or found.has_gates
    outnumbers = all(size >= each.value.numel() for each in found.factors)
    return is_weight and (outnumbers or not found.couplings.parents), not found.has_votes, size


def moves_to(node: Node, until: Node | None = None) -> list[Node]:
    """A tensor, and then the moves that make the node of it alone."""
    chain = [node]
    while chain[0] is not until and chain[0].moves and len(chain[0].parents) == 1:
        chain.insert(0, chain[0].parents[0])
    return chain


def _are_shares(node: Node) -> bool:
    """A constant may also be filled with them."""
    if node.parents or shares_of(node):
        return shares_of(node) is not None
    values = node.value.detach()
    if not values.is_floating_point() or values.numel() < 2 or values.min() < 0:
        return False
    sums = (values.sum(dim=axis) for axis, size in enumerate(values.shape) if size > 1)
    return any((each - 1).abs().max() <= TOLERANCE for each in sums)


def _paths_to_sums(
    start: Node, users: dict[Node, list[Node]], depth: int = 0
) -> Iterator[list[Node]]:
    """Each way in which `start` is moved, scaled or shifted, and then added up."""
    for step in users.get(start, []) if depth < _MOST_STEPS else []:
        is_numerator = step.name in DIVISIONS and _is_first_argument(start, step)
        if step.name in _SUMS | PRODUCTS:
            yield [step]
        elif step.moves or is_numerator or step.name in MULTIPLICATIONS | ADDITIONS:
            yield from ([step, *rest] for rest in _paths_to_sums(step, users, depth + 1))


def _completed(
    path: list[Node], users: dict[Node, list[Node]], capsules: Node | None
) -> list[Node]:
    """A sum that serves only to be added up further, as axis by axis, is not the whole sum."""
    longer = list(path)
    while longer[-1] is not capsules and len(users.get(longer[-1], [])) == 1:
        (step,) = users[longer[-1]]
        if len(step.parents) > 1 or not (step.moves or step.name in _SUMS):
            break
        longer.append(step)
        if step.name in _SUMS:
            path = list(longer)
    return path


def _is_first_argument(node: Node, step: Node) -> bool:
    return step.constants.get(id(step.first_argument), step.first_argument) is node


def _weighted_sum(couplings: Node, path: list[Node], later: set[Node]) -> WeightedSum | None:
    """None if the path meets no votes, or if it changes the couplings in a way that routes."""
    factors = []
    for earlier, step in pairwise([couplings, *path]):
        sides = [side for side in _sides(step, earlier) if side.parents]
        if sides and (step.moves or step.name in ADDITIONS):
            return None
        if not _has_plain_constants(step, earlier):
            return None
        for side in sides:
            if step.name in DIVISIONS or side in later:
                if not _is_total(side):
                    return None
            else:
                factors.append(side)
    if not factors:
        return None
    factors.sort(key=lambda factor: moves_to(factor)[0].value.numel())
    *others, weighed = factors
    # Every round may have its own view or detached copy of the votes, so their source is taken.
    votes = next(node for node in moves_to(weighed) if node.value.numel() == weighed.value.numel())
    return WeightedSum(couplings, path, votes, [moves_to(other)[0] for other in others])


def _sides(step: Node, earlier: Node) -> list[Node]:
    """What the step takes besides `earlier`, of all that depends on the image."""
    return [parent for parent in step.parents if parent is not earlier]


def _has_plain_constants(step: Node, earlier: Node) -> bool:
    """A constant may be added to the couplings, or scale them all alike. A mask would route."""
    if step.moves or step.name in ADDITIONS:
        return True
    others = [each for each in constants_of(step) if step.constants.get(id(each)) is not earlier]
    return all(each.min() == each.max() for each in others)


def _is_total(node: Node) -> bool:
    """Whether it is a sum, such as a parent's mass, at most with a floor under it."""
    while len(node.parents) == 1 and (
        node.moves or node.name in {*ADDITIONS, "clamp", "clamp_min"}
    ):
        (node,) = node.parents
    return node.name == "sum"


def _ones(node: Node) -> Tensor:
    return torch.ones(node.value.shape, dtype=torch.float64)
