"""Routing by agreement."""

from capsx.core import Routed, Router, Votes, squash
from capsx.core.options import in_range


class Dynamic(Router):
    """Routing by agreement (Sabour, Frosst and Hinton 2017).

    `c = softmax(b)` over parents; `v_j = squash(Σ_i c_ij û_ij)`; `b_ij += v_j · û_ij`.
    """

    def __init__(self, iterations: int = 3) -> None:
        super().__init__()
        self.iterations = in_range("iterations", iterations, 1, 100)

    def forward(self, votes: Votes) -> Routed:
        logits = votes.zero_logits()
        for iteration in range(self.iterations):
            couplings = votes.normalise(logits)
            poses = squash(votes.weighted_sum(couplings))
            if iteration < self.iterations - 1:
                logits = logits + votes.agreement(poses)
        return Routed(poses, activations=poses.norm(dim=-1), couplings=couplings)
