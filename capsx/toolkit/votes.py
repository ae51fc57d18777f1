"""The two ways to hand a layer's votes to a router."""

from functools import cached_property

import torch
from einops import rearrange
from torch import Tensor

from capsx.core.routed_layers import Capsules
from capsx.core.votes import Votes, Windows
from capsx.kernels import factored
from capsx.kernels.contraction import Contraction
from capsx.runtime.devices import is_eager


class DenseVotes(Votes):
    """Votes that are held in memory, however they were made.

    Args:
        votes: (N, J, I, D).
        activations: the children's, (N, I).
        windows: in a convolutional layer, which child fills each slot of each window.
        children: the whole layer that votes, for routers and traces that read its poses.

    Examples:
        >>> votes = DenseVotes(torch.ones(1, 2, 6, 3), activations=torch.ones(1, 6))
        >>> votes.uniform_sum()[0, 0]  # six children, each shared between two parents
        tensor([3., 3., 3.])
    """

    def __init__(
        self,
        votes: Tensor,
        activations: Tensor,
        windows: Windows | None = None,
        children: Capsules | None = None,
    ) -> None:
        super().__init__(activations, votes.shape[1], windows, children)
        self._votes = votes

    @cached_property
    def _contraction(self) -> Contraction:
        return Contraction(self._votes)

    def dense(self) -> Tensor:
        return self._votes

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        return self._contraction.over_children(couplings)

    def agreement(self, parents: Tensor) -> Tensor:
        return self._contraction.over_dimensions(parents)


class LinearVotes(Votes):
    """The votes `W_ij u_i` of child i for parent j, which are routed without being built.

    Paper: <https://arxiv.org/abs/1710.09829>

    Args:
        poses: u, (N, I, Z).
        weights: W, (I, Z, J, D).
        activations: the children's, (N, I).
        children: the layer that votes, if its poses are not `poses` as they stand.
    """

    def __init__(
        self, poses: Tensor, weights: Tensor, activations: Tensor, children: Capsules | None = None
    ) -> None:
        children = children or Capsules(poses.to(weights.dtype), activations)
        super().__init__(activations, weights.shape[2], children=children)
        self._poses, self._weights = poses.to(weights.dtype), weights
        self._built: Tensor | None = None

    @cached_property
    def _factors(self) -> tuple[Tensor, Tensor]:
        """With the children last, so that a coupling multiplies a long row of numbers."""
        return (
            rearrange(self._poses, "n i z -> n z i").contiguous(),
            rearrange(self._weights, "i z j d -> j d z i").contiguous(),
        )

    def dense(self) -> Tensor:
        return linear_votes(self._poses, self._weights)

    def _plain(self) -> Tensor:
        """For compilers and tracers, which need plain operations: the votes, built once."""
        if self._built is None:
            self._built = self.dense()
        return self._built

    def uniform_sum(self) -> Tensor:
        if not is_eager():
            return self._plain().sum(dim=2) / self.shape[1]
        poses, weights = self._factors
        total = poses.flatten(1) @ rearrange(weights, "j d z i -> (j d) (z i)").T
        return total.unflatten(1, weights.shape[:2]) / len(weights)

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        couplings = couplings.to(self._poses).expand(self.shape)
        if not is_eager():
            return torch.einsum("nji,njid->njd", couplings, self._plain())
        return factored.weighted_sum(*self._factors, couplings)

    def agreement(self, parents: Tensor) -> Tensor:
        parents = parents.to(self._poses).expand(*self.shape[:2], -1)
        if not is_eager():
            return torch.einsum("njd,njid->nji", parents, self._plain())
        return factored.agreement(*self._factors, parents)


def linear_votes(poses: Tensor, weights: Tensor) -> Tensor:
    """Build the votes `W_ij u_i` of each child i for each parent j.

    Returns:
        (N, J, I, D), from (N, I, Z) poses u and (I, Z, J, D) weights W.
    """
    return torch.einsum("niz,izjd->njid", poses, weights).contiguous()
