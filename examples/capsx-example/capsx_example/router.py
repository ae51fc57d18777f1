"""A router."""

from capsx.core import Routed, Router, Votes
from capsx.toolkit import hold, squash


class MaxMin(Router):
    """Max-Min routing (Zhao et al. 2019).

    Dynamic routing with the softmax replaced: each child's logits are scaled to run from `lowest`
    to 1 over the parents, and the couplings start at 1. In a convolutional layer, the scaling is
    over the parent types at one position.

    Paper: <https://arxiv.org/abs/1903.09662>
    """

    def __init__(self, iterations: int = 3, lowest: float = 0.0) -> None:
        super().__init__()
        self.iterations, self.lowest = iterations, lowest

    def forward(self, votes: Votes) -> Routed:
        logits = votes.zero_logits()
        couplings = logits + 1
        poses = squash(votes.weighted_sum(couplings))
        for _ in range(self.iterations - 1):
            logits = logits + votes.agreement(poses)
            low, high = logits.amin(dim=1, keepdim=True), logits.amax(dim=1, keepdim=True)
            scaled = (logits - low) / (high - low + 1e-8)
            couplings = hold(self.lowest + scaled * (1 - self.lowest))
            poses = squash(votes.weighted_sum(couplings))
        return Routed(poses, activations=poses.norm(dim=-1), couplings=couplings)
