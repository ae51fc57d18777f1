"""Routing by agreement."""

from capsx.core import Routed, Router, Votes
from capsx.toolkit import in_range, squash


class Dynamic(Router):
    """Routing by agreement (Sabour, Frosst and Hinton 2017).

    Child i has a vote û_ij and a logit b_ij, from zero, for each parent j. Each iteration takes

    1. the couplings, `c = softmax(b)` over the parents;
    2. the poses, `v_j = squash(Σ_i c_ij û_ij)`;
    3. the agreement, `b_ij += v_j · û_ij`.

    It returns the poses, their lengths as activations, and the last couplings.

    Paper: <https://arxiv.org/abs/1710.09829>

    Args:
        iterations: how many times the parents are computed.
        detach: in training, let the gradient through the last iteration only, which is quicker.
            Scores and explanations of a given model do not change.
    """

    sums_votes = True

    def __init__(self, iterations: int = 3, detach: bool = False) -> None:
        super().__init__()
        self.iterations = in_range("iterations", iterations, 1, 100)
        self.detach = detach

    def forward(self, votes: Votes) -> Routed:
        logits = votes.zero_logits()
        # Zero logits couple a child equally to all its parents, so the first sum is a uniform one.
        poses = squash(votes.uniform_sum())
        if votes.is_watched:
            votes.note(votes.normalise(logits))
        for _ in range(self.iterations - 1):
            logits = logits + votes.agreement(poses)
            if self.detach and self.training:
                logits = logits.detach()
            couplings = votes.normalise(logits)
            votes.note(couplings)
            poses = squash(votes.weighted_sum(couplings))
        if self.iterations == 1:
            couplings = votes.normalise(logits)
        return Routed(poses, activations=poses.norm(dim=-1), couplings=couplings)
