"""The Router interface."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from capsx.core.errors import PluginError
from capsx.core.origins import origin
from capsx.core.votes import Votes


@dataclass
class Routed:
    """What a router decided, in the shapes of `Votes`."""

    poses: Tensor  #: (N, J, D)
    activations: Tensor  #: (N, J), in [0, 1]
    couplings: Tensor  #: (N, J, I)


class Router(nn.Module):
    """Turns the children's votes into parent capsules. Each capsule layer has its own."""

    #: True if a parent's pose is a mean of its votes and not a sum. An architecture may start its
    #: votes at another size for such a router.
    averages = False
    #: Whether, in a frozen trace, a pose is linear in the votes and its length is the activation.
    #: None leaves it to be measured. A subclass does not inherit it.
    sums_votes: bool | None = None
    #: Raise this whenever its results change, so that a benchmark redoes its stored work.
    revision = 1

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.sums_votes = vars(cls).get("sums_votes")

    def setup(self, parent_types: int, dim: int) -> None:
        """Add any parameters that depend on the layer. Called once, before `forward`."""

    def __call__(self, votes: Votes) -> Routed:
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
        return routed

    def forward(self, votes: Votes) -> Routed:
        raise NotImplementedError(f"{type(self).__name__} must define forward(votes)")
