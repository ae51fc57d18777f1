"""Routing by expectation-maximisation."""

import torch
from torch import nn
from torch.nn import functional as F

from capsx.core import Routed, Router, Votes
from capsx.toolkit import DenseVotes, centred_with_squares, in_range

VARIANCE_FLOOR = 1e-2
MASS_FLOOR = 1e-6


class EM(Router):
    """Fits a Gaussian per parent to the votes (Hinton, Sabour and Frosst 2018).

    Child i has a vote V_ij and an assignment r_ij for each parent j. Each iteration takes

    1. the votes' mean μ_j and variance σ_j² in each dimension h, weighted by r_ij times the child's
       activation; the sum of those weights is the mass m_j;
    2. the activation `a_j = sigmoid(λ (β_a − Σ_h (β_u + log σ_jh) · m_j))`, where β_a and β_u are
       learnt and the sharpness λ rises with each iteration;
    3. the assignments, `r_ij ∝ a_j · N(V_ij; μ_j, σ_j²)`.

    It returns μ as the poses, a as the activations and r as the couplings.

    Following Gritzman (2019), parents at different positions compete for a child, the variance has
    a floor, and the cost is multiplied by `100 / (children per parent)`.

    Papers: <https://openreview.net/forum?id=HJWLfGWRb>, <https://arxiv.org/abs/1907.00652>

    Args:
        iterations: how many times the parents are computed.
    """

    averages = True
    sums_votes = False

    def __init__(self, iterations: int = 3) -> None:
        super().__init__()
        self.iterations = in_range("iterations", iterations, 1, 100)

    def setup(self, parent_types: int, dim: int) -> None:
        self.beta_a = nn.Parameter(torch.zeros(parent_types, 1))
        # Nearly cancels log σ at the floor, so that activations do not start saturated.
        self.beta_u = nn.Parameter(torch.full((parent_types, 1), 2.0))

    def forward(self, votes: Votes) -> Routed:
        # The M and E steps are linear in (V, V²), so each is one matrix product. Centring the votes
        # changes no result, and keeps E[V²] − μ² accurate.
        dense = votes.dense()
        centre = dense.detach().mean(dim=2)
        moments = DenseVotes(centred_with_squares(dense, centre), votes.activations[:, 0])
        logits = votes.zero_logits()
        for iteration in range(self.iterations):
            assignments = votes.normalise(logits)
            votes.note(assignments)

            # The M step: fit each parent's Gaussian to the votes assigned to it.
            weights = assignments * votes.activations
            mass = weights.sum(dim=-1, keepdim=True)
            # The floor acts as a faint vote at the centre, for a parent that has no children.
            averages = moments.weighted_sum(weights) / (mass + MASS_FLOOR)
            mean, mean_of_squares = averages.chunk(2, dim=-1)
            variance = (mean_of_squares - mean.square()).clamp(min=0) + VARIANCE_FLOOR
            log_sigma = variance.log() / 2

            # A parent is active if its Gaussian describes its votes cheaply.
            cost = (self.beta_u + log_sigma).sum(dim=-1, keepdim=True) * mass
            sharpness = 0.01 * (1 - 0.95 ** (iteration + 1))
            log_odds = sharpness * (self.beta_a - cost * 100 / votes.children_per_parent)

            # The E step: log a_j + log N(V_ij; μ_j, σ_j²), split into terms with and without V.
            if iteration < self.iterations - 1:
                precision = 1 / variance
                linear = moments.agreement(torch.cat([mean * precision, -precision / 2], dim=-1))
                constant = (mean.square() * precision / 2 + log_sigma).sum(dim=-1, keepdim=True)
                logits = linear + (F.logsigmoid(log_odds) - constant)
        return Routed(mean + centre, log_odds.sigmoid()[..., 0], assignments)
