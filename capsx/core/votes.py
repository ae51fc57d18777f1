"""The votes of one capsule layer as a router sees them, and watching or switching off routing."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from einops import rearrange
from torch import Tensor

from capsx.core.errors import NotApplicable
from capsx.core.holding import hold
from capsx.core.routed_layers import Capsules


class _Watching(threading.local):
    #: Each router that ran, with its votes and its result. None while nothing watches.
    calls: list[tuple[Any, Any, Any]] | None = None
    uniform = False


watching = _Watching()


@contextmanager
def watching_routers() -> Iterator[list[tuple[Any, Any, Any]]]:
    before, calls = watching.calls, list[tuple[Any, Any, Any]]()
    watching.calls = calls
    try:
        yield calls
    finally:
        watching.calls = before
        if before is not None:
            before += calls


@contextmanager
def uniform_couplings() -> Iterator[None]:
    """Within this, `Votes.normalise` ignores its logits."""
    before, watching.uniform = watching.uniform, True
    try:
        yield
    finally:
        watching.uniform = before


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

    def __init__(
        self,
        activations: Tensor,
        parents: int,
        windows: Windows | None = None,
        children: Capsules | None = None,
    ) -> None:
        #: The children's activations, (N, 1, I), ready to multiply couplings.
        self.activations = rearrange(activations, "n i -> n 1 i")
        #: (N, J, I), the shape of logits and couplings.
        self.shape = (activations.shape[0], parents, activations.shape[1])
        self._windows = windows
        #: The whole layer that votes, if the architecture shows it.
        self.children = children
        #: The couplings that the router noted, while a trace watches.
        self.iterations: list[Tensor] = []

    @property
    def windows(self) -> Windows | None:
        """In a convolutional layer, which child fills each slot of each window."""
        return self._windows

    @property
    def is_watched(self) -> bool:
        """Whether a trace wants each iteration's couplings."""
        return watching.calls is not None

    def note(self, couplings: Tensor) -> None:
        """Show one iteration's couplings to `trace(routing=True)`. Otherwise it does nothing."""
        if self.is_watched:
            self.iterations.append(couplings)

    def child_poses(self) -> Tensor:
        """The pose behind each vote, (N, I, Z).

        Raises:
            NotApplicable: the architecture gave the votes no `children`.
        """
        if self.children is None or self.children.poses is None:
            raise NotApplicable(
                "This router needs the children's poses, which the architecture does not give to "
                "its votes as children=."
            )
        if self._windows is None:
            return self.children.poses
        in_slots = self.children.poses.index_select(1, self._windows.children.flatten())
        return rearrange(in_slots, "b (p i) z -> (b p) i z", i=self.shape[2])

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
        if watching.uniform:
            logits = self.zero_logits()
        return hold(self._windows.softmax(logits) if self._windows else logits.softmax(dim=1))

    @property
    def children_per_parent(self) -> float:
        """The number of capsules in the child layer over the number in the parent layer."""
        if self._windows:
            return self._windows.child_count / (len(self._windows.children) * self.shape[1])
        return self.shape[2] / self.shape[1]
