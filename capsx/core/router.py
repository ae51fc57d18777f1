"""The Router interface."""

from dataclasses import dataclass

from torch import Tensor, nn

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

    def setup(self, parent_types: int, dim: int) -> None:
        """Add any parameters that depend on the layer. Called once, before `forward`."""

    def forward(self, votes: Votes) -> Routed:
        raise NotImplementedError(f"{type(self).__name__} must define forward(votes)")
