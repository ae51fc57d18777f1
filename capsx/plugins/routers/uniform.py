"""No routing."""

from capsx.core import Routed, Router, Votes
from capsx.toolkit import squash


class Uniform(Router):
    """No routing: each child is coupled equally to every parent that it reaches. The ablation.

    It returns what `dynamic` does after one iteration.
    """

    sums_votes = True

    def forward(self, votes: Votes) -> Routed:
        couplings = votes.normalise(votes.zero_logits())
        poses = squash(votes.uniform_sum())
        return Routed(poses, activations=poses.norm(dim=-1), couplings=couplings)
