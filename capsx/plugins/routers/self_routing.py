"""Routing that each child decides alone."""

import torch
from torch import nn

from capsx.core import ChildLayout, Routed, Router, Votes

MASS_FLOOR = 1e-6


class SelfRouting(Router):
    """Self-routing, with no iterations and no agreement (Hahn, Pyeon and Kim 2019).

    Child i has a pose u_i, an activation a_i, and a vote û_ij for each parent j.

    1. The couplings are `c_ij = softmax_j(R_i u_i + b_i)`. R and b are learnt from zero, and shared
       over positions as the vote matrices are.
    2. The activations are `a_j = Σ_i c_ij a_i / Σ_i a_i`.
    3. A pose is the mean of its votes, weighted by `c_ij a_i`.

    Paper: "Self-Routing Capsule Networks" (NeurIPS 2019).
    """

    averages = True
    needs_children = True
    sums_votes = False
    #: A child must grow sure of its parent, which takes weights far larger than a network's others.
    learning_rate_scale = 100.0
    #: The couplings are all that the scores rest on, and they read the children's poses alone.
    primary_rate_scale = 10.0

    def setup(self, parent_types: int, dim: int) -> None:
        self.parent_types = parent_types

    def setup_children(self, layout: ChildLayout) -> None:
        super().setup_children(layout)
        self.weights = nn.Parameter(torch.zeros(self.parent_types, layout.dim, layout.groups))
        self.bias = nn.Parameter(torch.zeros(self.parent_types, layout.groups))

    def forward(self, votes: Votes) -> Routed:
        weights, bias = map(self.child_layout.for_each_child, (self.weights, self.bias))
        logits = torch.einsum("jzi,niz->nji", weights, votes.child_poses()) + bias
        couplings = votes.normalise(logits)
        shares = couplings * votes.activations
        mass = shares.sum(dim=-1, keepdim=True)
        activations = mass / votes.activations.sum(dim=-1, keepdim=True).clamp(min=MASS_FLOOR)
        poses = votes.weighted_sum(shares) / mass.clamp(min=MASS_FLOOR)
        return Routed(poses, activations[..., 0], couplings)
