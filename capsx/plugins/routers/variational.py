"""Routing by variational Bayes."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsx.core import Routed, Router, Votes
from capsx.toolkit import DenseVotes, centred_with_squares, in_range

MASS_FLOOR = 1e-6


class Variational(Router):
    """Variational Bayes routing, in its diagonal form (Ribeiro, Leontidis and Kollias 2020).

    Child i has an activation a_i and a vote û_ij, of D dimensions, for each parent j. From uniform
    couplings c, each iteration takes

    1. with the weights `c · a`, each parent's mass N, mean μ and sum of squares S;
    2. the posterior: `α = κ = 1 + N`, `ν = D + 1 + N`, `m = Nμ / κ` and `P = 1 + S + (N / κ) μ²`;
    3. `π = ψ(α_j) − ψ(Σα)` and `Λ = Σ_d ψ((ν − d) / 2) + D ln 2 − Σ_d ln P_d`;
    4. the couplings, `c_ij ∝ exp(π + Λ / 2 − (D / κ + ν Σ_d (û − m)² / P) / 2)`.

    The pose is m, and the activation `sigmoid(β_a − e^π H − β_u)` with `H = (D / 2) ln 2πe − Λ / 2`.
    Both are batch-normalised with no affine terms, the activation before its sigmoid.

    Paper: <https://arxiv.org/abs/1905.11455>

    Args:
        iterations: how many times the parents are computed.
    """

    averages = True
    normalises = True
    sums_votes = False

    def __init__(self, iterations: int = 3) -> None:
        super().__init__()
        self.iterations = in_range("iterations", iterations, 1, 100)

    def setup(self, parent_types: int, dim: int) -> None:
        self.beta_a = nn.Parameter(torch.zeros(parent_types))
        self.beta_u = nn.Parameter(torch.zeros(parent_types))
        self.pose_norm = nn.BatchNorm1d(parent_types * dim, affine=False)
        # Means of many votes vary little, and a start at 1 would distort them for hundreds of steps.
        self.pose_norm.get_buffer("running_var").fill_(1e-3)
        self.activation_norm = nn.BatchNorm1d(parent_types, affine=False)

    def forward(self, votes: Votes) -> Routed:
        # As in `em`, every step is linear in (û, û²), and centring the votes keeps S accurate.
        dense = votes.dense()
        dim, centre = dense.shape[-1], dense.detach().mean(dim=2)
        moments = DenseVotes(centred_with_squares(dense, centre), votes.activations[:, 0])
        dimensions = torch.arange(dim, device=dense.device)
        logits = votes.zero_logits()
        for iteration in range(self.iterations):
            couplings = votes.normalise(logits)
            votes.note(couplings)

            weights = couplings * votes.activations
            mass = weights.sum(dim=-1, keepdim=True)
            sums, squares = moments.weighted_sum(weights).chunk(2, dim=-1)
            offset = sums / mass.clamp(min=MASS_FLOOR)
            mean, scatter = centre + offset, (squares - sums * offset).clamp(min=0)

            kappa, nu = 1 + mass, dim + 1 + mass
            pose = mass * mean / kappa
            spread = 1 + scatter + mass / kappa * mean.square()
            log_share = kappa.digamma() - kappa.sum(dim=1, keepdim=True).digamma()
            by_dimension = ((nu - dimensions) / 2).digamma() + math.log(2) - spread.log()
            log_precision = by_dimension.sum(dim=-1, keepdim=True)

            if iteration < self.iterations - 1:
                # The distance ν Σ (û − m)² / P is split into its terms with and without û.
                precision, shift = nu / spread, pose - centre
                linear = moments.agreement(torch.cat([shift * precision, -precision / 2], dim=-1))
                distance = dim / kappa + (shift.square() * precision).sum(dim=-1, keepdim=True)
                logits = linear + (log_share + (log_precision - distance) / 2)

        entropy = dim / 2 * math.log(2 * math.pi * math.e) - log_precision / 2
        log_odds = self.beta_a - (log_share.exp() * entropy)[..., 0] - self.beta_u
        poses = _normalised(self.pose_norm, pose.flatten(1)).view_as(pose)
        return Routed(poses, _normalised(self.activation_norm, log_odds).sigmoid(), couplings)


def _normalised(norm: nn.BatchNorm1d, values: Tensor) -> Tensor:
    """A training batch of one image has no deviation, so it takes the running statistics."""
    if len(values) == 1:
        return F.batch_norm(values, norm.running_mean, norm.running_var, eps=norm.eps)
    return norm(values)
