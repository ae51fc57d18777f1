"""No routing."""

from capsx.core import Routed, Router, Votes
from capsx.toolkit import squash


class Uniform(Router):
    """No routing: each child is coupled equally to every parent that it reaches. The ablation.

    It returns what `dynamic` does after one iteration.

    Examples:
        >>> import torch
        >>> from capsx.toolkit import DenseVotes
        >>> votes = DenseVotes(torch.rand(1, 2, 5, 16), activations=torch.ones(1, 5))
        >>> Uniform()(votes).couplings[0, :, 0]
        tensor([0.5000, 0.5000])
    """

    sums_votes = True

    def forward(self, votes: Votes) -> Routed:
        couplings = votes.normalise(votes.zero_logits())
        poses = squash(votes.uniform_sum())
        return Routed(poses, activations=poses.norm(dim=-1), couplings=couplings)
