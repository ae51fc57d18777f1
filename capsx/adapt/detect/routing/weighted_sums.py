"""Finding each round of routing: a sum of votes, weighed by couplings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from capsx.adapt.detect.routing.elements import numbered, rerun, whole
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
from capsx.adapt.run.routed_layers import TOLERANCE

_SUMS = {"sum", "mean"}
_NORMALISERS = {"softmax", "exp", "normalize", *DIVISIONS}
_MOST_STEPS = 24


@dataclass(eq=False)
class WeightedSum:
    """`path` multiplies `votes` by `couplings`, and perhaps by other factors, and adds them up."""

    couplings: Node
    path: list[Node]  #: from the couplings, which are left out, to the sum
    votes: Node
    factors: list[Node]  #: whatever else is multiplied in and does not come from the couplings

    @property
    def result(self) -> Node:
        return self.path[-1]

    @property
    def is_routing(self) -> bool:
        """Whether the weights are a softmax or come from the votes, unlike a plain mean's."""
        sources = [self.couplings, *self.couplings.parents, *self.couplings.constants.values()]
        is_softmax = any(node.name in ("softmax", "log_softmax", "exp") for node in sources)
        return is_softmax or self.votes in ancestors(self.couplings)

    @cached_property
    def coupling_of_each_vote(self) -> Tensor | None:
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


def find_weighted_sums(graph: Graph, nodes: list[Node], used: set[Node]) -> list[WeightedSum]:
    """Those whose couplings are among `nodes` or are constants, and add up to 1 along some axis."""
    users: dict[Node, list[Node]] = {}
    for node in [*graph.constants, *(node for node in graph.nodes if node in used)]:
        for source in [*node.parents, *node.constants.values()]:
            users.setdefault(source, []).append(node)
    candidates = [node for node in graph.constants if not node.moves]
    candidates += [node for node in nodes if node.name in _NORMALISERS]
    found: dict[Node, WeightedSum] = {}
    for couplings in filter(_is_normalised, candidates):
        later = set(reach([couplings], lambda node: users.get(node, [])))
        sums = [_weighted_sum(couplings, path, later) for path in _paths_to_sums(couplings, users)]
        # EM also adds up its couplings times the children's activations, which are fewer.
        largest = max(filter(None, sums), key=lambda each: each.votes.value.numel(), default=None)
        if largest:  # where couplings are normalised again on the way, the first ones count
            found.setdefault(largest.result, largest)
    return sorted(found.values(), key=lambda each: each.result.order)


def moves_to(node: Node, until: Node | None = None) -> list[Node]:
    """A tensor, and then the moves that make the node of it alone."""
    chain = [node]
    while chain[0] is not until and chain[0].moves and len(chain[0].parents) == 1:
        chain.insert(0, chain[0].parents[0])
    return chain


def _is_normalised(node: Node) -> bool:
    values = node.value.detach()
    if not values.is_floating_point() or values.numel() < 2 or values.min() < 0:
        return False
    sums = (values.sum(dim=axis) for axis, size in enumerate(values.shape) if size > 1)
    return node.name == "softmax" or any((each - 1).abs().max() <= TOLERANCE for each in sums)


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
