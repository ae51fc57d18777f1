"""How much a layer's routing does, tallied a batch at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from capsx.core import RoutedLayer
from capsx.core.routed_layers import GATES, OTHER_WEIGHTS, OVER_PARENTS, TOLERANCE, kind_by_sums

#: These two thresholds are ours.
DEAD_BELOW, SATURATED_ABOVE = 0.01, 0.9


@dataclass(frozen=True)
class RoutingFigures:
    """Four figures of one routed layer. Its children that reach fewer than two parents are left out.

    `tree_score` and `dynamics` are None if that leaves none, or if the couplings are not shares
    over parents: only those say which parent a child chooses.
    """

    #: The mean of `1 − entropy(c_i) / ln J`: 0 for uniform couplings, and 1 for a parse tree.
    tree_score: float | None
    #: The couplings' mean deviation over images, over `√((1/J)(1 − 1/J))`: 0 if all are alike.
    dynamics: float | None
    dead: float  #: the share of children whose length has a mean and deviation of at most 0.01
    saturated: float  #: the share of the children's lengths above 0.9
    #: Whether each child's couplings were never negative and always summed to 1 over its parents.
    couplings_are_shares: bool = True
    is_uniform: bool = False  #: whether every coupling of every image was within 0.1% of uniform
    kind: str = OVER_PARENTS  #: the layer's, or "other weights" if it changed between batches


class _Moments:
    """The mean and deviation over images of each element. On the CPU, since MPS has no float64."""

    def __init__(self) -> None:
        self.count = 0
        self._sum = self._squares = torch.zeros((), dtype=torch.float64)

    def add(self, values: Tensor) -> None:
        self.count += len(values)
        self._sum = self._sum + values.sum(dim=0)
        self._squares = self._squares + values.square().sum(dim=0)

    @property
    def mean(self) -> Tensor:
        return self._sum / self.count

    @property
    def deviation(self) -> Tensor:
        return (self._squares / self.count - self.mean.square()).clamp(min=0).sqrt()


class RoutingTally:
    """Sums up one routed layer over many batches, in memory that does not grow with them.

    Examples:
        >>> import capsx
        >>> model, tally = capsx.build("dr", (1, 28, 28), 10, router="uniform"), RoutingTally()
        >>> tally.add(model.trace(torch.rand(4, 1, 28, 28), routing=True).routing[0])
        >>> round(tally.figures().tree_score, 6)
        0.0
    """

    def __init__(self) -> None:
        self._couplings, self._lengths = _Moments(), _Moments()
        self._tree_scores, self._saturated = _Moments(), _Moments()
        self._kinds: set[str] = set()
        self._are_shares = self._is_uniform = True

    def add(self, layer: RoutedLayer) -> None:
        """Count a batch."""
        self._check_couplings(layer)
        reached = layer.parents_reached.cpu()
        counted = reached >= 2
        self._parents, self._is_place = reached[counted].double(), layer.reach.cpu()[counted] >= 0
        couplings = layer.couplings.detach().cpu()[:, counted].double()
        entropy = torch.special.entr(couplings).sum(dim=-1)
        self._tree_scores.add(1 - entropy / self._parents.log())
        self._couplings.add(couplings)
        lengths = layer.children.activations.detach().cpu().double()
        lengths = lengths[:, counted] if counted.any() else lengths
        self._lengths.add(lengths)
        self._saturated.add((lengths > SATURATED_ABOVE).double())

    def _check_couplings(self, layer: RoutedLayer) -> None:
        couplings = layer.couplings.detach()
        kind = kind_by_sums(couplings, layer.reach) if layer.kind == OVER_PARENTS else layer.kind
        self._kinds.add(kind)
        self._are_shares &= kind == OVER_PARENTS and bool(couplings.isfinite().all())
        if layer.kind == GATES:
            self._is_uniform = False
        else:
            uniform = layer.uniform_couplings()
            self._is_uniform &= bool(((couplings - uniform).abs() <= TOLERANCE * uniform).all())

    def figures(self) -> RoutingFigures:
        """Of all the batches so far, of which there must be one."""
        is_dead = (self._lengths.mean <= DEAD_BELOW) & (self._lengths.deviation <= DEAD_BELOW)
        dead, saturated = float(is_dead.double().mean()), float(self._saturated.mean.mean())
        kind = next(iter(self._kinds)) if len(self._kinds) == 1 else OTHER_WEIGHTS
        if len(self._parents) == 0 or not self._are_shares:
            return RoutingFigures(
                None, None, dead, saturated, self._are_shares, self._is_uniform, kind
            )
        share = 1 / self._parents[:, None]
        dynamics = self._couplings.deviation / (share * (1 - share)).sqrt()
        # Rounding can leave uniform couplings just below zero.
        tree_score = max(0.0, float(self._tree_scores.mean.mean()))
        mean_dynamics = float(dynamics[self._is_place].mean())
        return RoutingFigures(tree_score, mean_dynamics, dead, saturated, True, self._is_uniform)
