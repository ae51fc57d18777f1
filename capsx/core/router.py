"""The Router interface."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from capsx.core.errors import PluginError
from capsx.core.origins import origin
from capsx.core.votes import Votes, watching


@dataclass
class Routed:
    """What a router decided, in the shapes of `Votes`."""

    poses: Tensor  #: (N, J, D)
    activations: Tensor  #: (N, J), in [0, 1]
    couplings: Tensor  #: (N, J, I)


@dataclass(frozen=True)
class ChildLayout:
    """The I = groups · copies children of one routing problem, in that order.

    The copies of a group share their vote matrices, as the positions of one capsule type may.
    """

    dim: int  #: Z, of a child's pose
    groups: int
    copies: int = 1

    def for_each_child(self, of_groups: Tensor) -> Tensor:
        """Repeat (..., groups) weights into (..., I)."""
        return of_groups[..., None].expand(*of_groups.shape, self.copies).flatten(-2)


class Router(nn.Module):
    """Turns the children's votes into parent capsules. Each capsule layer has its own."""

    #: True if a parent's pose is a mean of its votes and not a sum. An architecture may start its
    #: votes at another size for such a router.
    averages = False
    #: True if it batch-normalises its poses, so that the next layer's votes need no enlarging.
    normalises = False
    #: Whether, in a frozen trace, a pose is linear in the votes and its length is the activation.
    #: None leaves it to be measured. A subclass does not inherit it.
    sums_votes: bool | None = None
    #: True if it cannot work without `setup_children`. With an architecture that does not call
    #: that, the pair is not applicable.
    needs_children = False
    #: A factor on the recipe's learning rate, for the router's own parameters.
    learning_rate_scale = 1.0
    #: A factor on the reduced rate at which the `dr` kinds train their primary capsules.
    primary_rate_scale = 1.0
    #: Raise this whenever its results change, so that a benchmark redoes its stored work.
    revision = 1

    child_layout: ChildLayout  #: once `setup_children` has been called

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.sums_votes = vars(cls).get("sums_votes")

    def setup(self, parent_types: int, dim: int) -> None:
        """Add any parameters that depend on the layer. Called once, before `forward`."""

    def setup_children(self, layout: ChildLayout) -> None:
        """Keep the layout as `child_layout`. Called once, after `setup`.

        Extend it to add parameters that depend on the children.
        """
        self.child_layout = layout

    def __call__(self, votes: Votes) -> Routed:
        if votes.is_watched:
            votes.iterations = []  # they may have been routed before
        routed = super().__call__(votes)
        if not isinstance(routed, Routed):
            raise PluginError(
                f"The {origin(type(self))} returned a {type(routed).__name__}, not a Routed."
            )
        problems, parents, children = votes.shape
        if (
            routed.poses.shape[:-1] != (problems, parents)
            or routed.activations.shape != (problems, parents)
            or routed.couplings.shape != (problems, parents, children)
        ):
            parts = (routed.poses, routed.activations, routed.couplings)
            shapes = tuple(tuple(part.shape) for part in parts)
            raise PluginError(
                f"The {origin(type(self))} returned poses, activations and couplings of shapes "
                f"{shapes}; expected (N, J, D), (N, J) and (N, J, I), with N, J, I = {problems}, "
                f"{parents}, {children}."
            )
        if watching.calls is not None:
            watching.calls.append((self, votes, routed))
        return routed

    def forward(self, votes: Votes) -> Routed:
        raise NotImplementedError(f"{type(self).__name__} must define forward(votes)")
