"""Routing by self-attention."""

import torch
from torch import nn

from capsx.core import ChildLayout, Routed, Router, Votes, hold
from capsx.toolkit import exponential_squash


class Attention(Router):
    """Self-attention routing, with no iterations (Mazzia, Salvetti and Chiaberge 2021).

    Child i has a vote û_ij, of D dimensions, for each parent j.

    1. The couplings are `c_ij = softmax_j(û_ij · Σ_k û_kj / √D)`.
    2. A prior B_ij, learnt from zero and shared over positions as the vote matrices are, is added.
    3. The poses are `v_j = squash(Σ_i (c_ij + B_ij) û_ij)`, with the paper's exponential squash.

    It returns the poses, their lengths as activations, and c + B. A trace's `routing` has c.

    Paper: <https://arxiv.org/abs/2101.12491>
    """

    needs_children = True
    sums_votes = True

    def setup(self, parent_types: int, dim: int) -> None:
        self.parent_types, self.dim = parent_types, dim

    def setup_children(self, layout: ChildLayout) -> None:
        super().setup_children(layout)
        self.prior = nn.Parameter(torch.zeros(self.parent_types, layout.groups))

    def forward(self, votes: Votes) -> Routed:
        totals = votes.weighted_sum(torch.ones_like(votes.zero_logits()))
        attention = votes.normalise(votes.agreement(totals) / self.dim**0.5)
        votes.note(attention)
        couplings = hold(attention + self.child_layout.for_each_child(self.prior))
        poses = exponential_squash(votes.weighted_sum(couplings))
        return Routed(poses, activations=poses.norm(dim=-1), couplings=couplings)
