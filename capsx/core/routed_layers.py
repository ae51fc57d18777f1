"""What a routed layer did: its children, their couplings, and its parents."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Capsules:
    """A whole layer of N capsules for each of B images."""

    poses: Tensor | None  #: (B, N, Z); None if the network does not show them
    activations: Tensor  #: (B, N): their lengths, or their own activations where they have any
    #: (K, H, W) if they lie on a grid, in that order: by type, then by row, then by column.
    grid: tuple[int, int, int] | None = None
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
        """(I, R), what the couplings are with no routing."""
        return (self.reach >= 0) / self.parents_reached.clamp(min=1)[:, None]

    def in_places(self, of_parents: Tensor) -> Tensor:
        """Put a (B, P) value of each parent in the children's places, (B, I, R); 0 in spare ones."""
        return of_parents[:, self.reach.clamp(min=0)] * (self.reach >= 0)
