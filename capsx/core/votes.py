"""The votes of one capsule layer, as a router sees them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from einops import rearrange
from torch import Tensor

from capsx.core.holding import hold


@dataclass(frozen=True)
class Windows:
    """Which child fills each slot of a convolutional layer's overlapping windows."""

    children: Tensor  #: (positions, I), indices into the child layer's capsules
    child_count: int

    def softmax(self, logits: Tensor) -> Tensor:
        """Softmax over every parent that a child reaches, at any position."""
        slots = self.children.flatten()
        grouped = rearrange(logits, "(b p) j i -> b p j i", p=len(self.children))
        per_child = logits.new_zeros(len(grouped), self.child_count)

        def in_slots(values: Tensor) -> Tensor:
            return rearrange(values[:, slots], "b (p i) -> b p 1 i", p=len(self.children))

        peaks = grouped.detach().amax(dim=2).flatten(1)
        peaks = per_child.scatter_reduce(
            1, slots.expand_as(peaks), peaks, "amax", include_self=False
        )
        weights = (grouped - in_slots(peaks)).exp()
        totals = per_child.index_add(1, slots, weights.sum(dim=2).flatten(1))
        return rearrange(weights / in_slots(totals), "b p j i -> (b p) j i")


class Votes(ABC):
    """N routing problems, in each of which I children vote for J parents of D dimensions.

    N is the number of images, times the number of output positions in a convolutional layer.
    Logits and couplings are (N, J, I); parents are (N, J, D).
    """

    def __init__(self, activations: Tensor, parents: int, windows: Windows | None = None) -> None:
        #: The children's activations, (N, 1, I), ready to multiply couplings.
        self.activations = rearrange(activations, "n i -> n 1 i")
        #: (N, J, I), the shape of logits and couplings.
        self.shape = (activations.shape[0], parents, activations.shape[1])
        self._windows = windows

    @abstractmethod
    def dense(self) -> Tensor:
        """Every vote, (N, J, I, D). The other methods may be cheaper."""

    @abstractmethod
    def weighted_sum(self, couplings: Tensor) -> Tensor:
        """`Σ_i couplings_ji · vote_ji`, (N, J, D)."""

    @abstractmethod
    def agreement(self, parents: Tensor) -> Tensor:
        """`parent_j · vote_ji`, (N, J, I)."""

    def uniform_sum(self) -> Tensor:
        """`weighted_sum` with each child coupled equally to every parent that it reaches."""
        return self.weighted_sum(self.normalise(self.zero_logits()))

    def zero_logits(self) -> Tensor:
        return self.activations.new_zeros(self.shape)

    def normalise(self, logits: Tensor) -> Tensor:
        """Couplings: a softmax over every parent that a child reaches, across positions too."""
        return hold(self._windows.softmax(logits) if self._windows else logits.softmax(dim=1))

    @property
    def children_per_parent(self) -> float:
        """The number of capsules in the child layer over the number in the parent layer."""
        if self._windows:
            return self._windows.child_count / (len(self._windows.children) * self.shape[1])
        return self.shape[2] / self.shape[1]
