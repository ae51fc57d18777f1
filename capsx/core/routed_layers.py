"""What a routed layer did: its children, their couplings, and its parents."""

from dataclasses import dataclass

import torch
from torch import Tensor

from capsx.core.errors import NotApplicable

#: The kinds of coupling. Values alone cannot show that gates are independent, so only `wrap` says so.
OVER_PARENTS, OVER_CHILDREN = "shares over parents", "shares over children"
GATES, OTHER_WEIGHTS = "independent gates", "other weights"
#: How far shares may be from adding up to 1.
TOLERANCE = 1e-3


@dataclass
class Capsules:
    """A whole layer of N capsules for each of B images."""

    poses: Tensor | None  #: (B, N, Z); None if the network does not show them
    activations: Tensor  #: (B, N): their lengths, or their own activations where they have any
    #: (K, *G) if they lie on a grid, in that order: by type, then by row, then by column.
    grid: tuple[int, ...] | None = None
    layer: str | None = None  #: their name in `Trace.layers`, if they are there


@dataclass
class RoutedLayer:
    """One layer's routing, child by child.

    Each of the I children has R places for the parents that it reaches. In a dense layer, place j
    is parent j. In a convolutional one a child reaches the parents of a few positions only, and its
    spare places have the parent −1 and the coupling 0.

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0)
        >>> [layer] = model.trace(torch.rand(2, 1, 28, 28), routing=True).routing
        >>> len(layer.iterations), layer.couplings.shape, layer.children.grid
        (3, torch.Size([2, 288, 10]), (8, 6, 6))
    """

    name: str
    children: Capsules
    parents: Capsules
    #: The couplings, (B, I, R), at each iteration where the router has them; else the last alone.
    iterations: list[Tensor]
    reach: Tensor  #: (I, R), the index of the parent in each place
    #: "shares over parents", "shares over children", "independent gates" or "other weights".
    #: If it is left out, the couplings' sums decide.
    kind: str = ""
    #: The same network's routed layers that could not be read, each with the reason.
    unread: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.kind = self.kind or kind_by_sums(self.couplings, self.reach)

    @classmethod
    def dense(
        cls, name: str, children: Capsules, parents: Capsules, iterations: list[Tensor]
    ) -> "RoutedLayer":
        """A layer in which every child reaches every parent, from (B, I, J) couplings."""
        _, child_count, parent_count = iterations[-1].shape
        reach = torch.arange(parent_count, device=iterations[-1].device).expand(child_count, -1)
        return cls(name, children, parents, iterations, reach)

    @property
    def couplings(self) -> Tensor:
        """(B, I, R), the last iteration's."""
        return self.iterations[-1]

    @property
    def parents_reached(self) -> Tensor:
        """(I,), how many parents each child reaches."""
        return (self.reach >= 0).sum(dim=1)

    def uniform_couplings(self) -> Tensor:
        """(I, R), what the couplings are with no routing. Independent gates have no such value."""
        if self.kind == GATES:
            raise NotApplicable(f"The couplings of {self.name} are {GATES}, with no uniform value.")
        if self.kind == OVER_CHILDREN:
            children = _sums_by_parent(torch.ones(1, *self.reach.shape), self.reach.cpu())
            return self.in_places(1 / children.clamp(min=1).to(self.reach.device))[0]
        return (self.reach >= 0) / self.parents_reached.clamp(min=1)[:, None]

    def in_places(self, of_parents: Tensor) -> Tensor:
        """Put a (B, P) value of each parent in the children's places, (B, I, R); 0 in spare ones."""
        return of_parents[:, self.reach.clamp(min=0)] * (self.reach >= 0)


def kind_by_sums(couplings: Tensor, reach: Tensor) -> str:
    """Whether (B, I, R) couplings add up to 1 over parents, else over children, or do neither."""
    couplings, reach = couplings.detach(), reach.to(couplings.device)
    errors = (couplings.sum(dim=2) - 1).abs() * (reach >= 0).any(dim=1)
    # Both are read at once, since each read waits for the device.
    is_negative, is_off = torch.stack([(couplings < 0).any(), (errors > TOLERANCE).any()]).tolist()
    if is_negative:
        return OTHER_WEIGHTS
    if not is_off:
        return OVER_PARENTS
    sums = _sums_by_parent(couplings.cpu(), reach.cpu())
    return OVER_CHILDREN if (sums - 1).abs().max() <= TOLERANCE else OTHER_WEIGHTS


def _sums_by_parent(couplings: Tensor, reach: Tensor) -> Tensor:
    sums = couplings.new_zeros(len(couplings), int(reach.max()) + 1)
    return sums.index_add(1, reach[reach >= 0], couplings[:, reach >= 0])
