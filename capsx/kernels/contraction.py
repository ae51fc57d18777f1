"""Repeated sums over one large tensor of votes, with one backward product for them all.

The two sums equal

    over_children(weights)   = einsum("nji,njid->njd", weights, votes)
    over_dimensions(vectors) = einsum("njd,njid->nji", vectors, votes)

Each sum's gradient with respect to the votes is an outer product as large as the votes. Autograd
would build every one and add them up. Here each sum sends back only its two factors, disguised as
the gradient of a placeholder, and `_Gather` multiplies them all in one batched product.
"""

from typing import Any

import torch
from torch import Tensor

_SUMS_PER_PRODUCT = 8


def _over_children(votes: Tensor, weights: Tensor) -> Tensor:
    return (weights.unsqueeze(-2) @ votes).squeeze(-2)


def _over_dimensions(votes: Tensor, vectors: Tensor) -> Tensor:
    return (vectors.unsqueeze(-2) @ votes.mT).squeeze(-2)


def _plain_sum(votes: Tensor, other: Tensor, over_children: bool) -> Tensor:
    total = _over_children(votes, other) if over_children else _over_dimensions(votes, other)
    return total.clone()


class _Gather(torch.autograd.Function):
    """Hands out placeholders, and turns the factors that come back into the votes' gradient."""

    @staticmethod
    def forward(ctx: Any, votes: Tensor) -> tuple[Tensor, ...]:
        *leading, children, dim = votes.shape
        ctx.children = children
        ctx.set_materialize_grads(False)
        return tuple(
            votes.new_zeros(()).expand(*leading, children + dim) for _ in range(_SUMS_PER_PRODUCT)
        )

    @staticmethod
    def backward(ctx: Any, *factors: Tensor | None) -> Tensor | None:
        used = [factor for factor in factors if factor is not None]
        if not used:
            return None
        stacked = torch.stack(used, dim=-2)
        return stacked[..., : ctx.children].mT @ stacked[..., ctx.children :]


class _Sum(torch.autograd.Function):
    """One sum. It sends its two factors to its placeholder, and nothing to the votes."""

    @staticmethod
    def forward(ctx: Any, _: Tensor, votes: Tensor, other: Tensor, over_children: bool) -> Tensor:
        ctx.save_for_backward(votes, other)
        ctx.over_children = over_children
        return _plain_sum(votes, other, over_children)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor | None, None]:
        votes, other = ctx.saved_tensors
        factors = [other, gradient] if ctx.over_children else [gradient, other]
        transposed = _over_dimensions if ctx.over_children else _over_children
        to_other = transposed(votes, gradient.contiguous()) if ctx.needs_input_grad[2] else None
        return torch.cat(factors, dim=-1), None, to_other, None


class Contraction:
    """Sums over the children or the dimensions of (N, J, I, D) votes."""

    def __init__(self, votes: Tensor) -> None:
        self._votes = votes.contiguous()
        self._placeholders: list[Tensor] = []

    def over_children(self, weights: Tensor) -> Tensor:
        """(N, J, I) weights give (N, J, D)."""
        return self._sum(weights.expand(self._votes.shape[:3]), over_children=True)

    def over_dimensions(self, vectors: Tensor) -> Tensor:
        """(N, J, D) vectors give (N, J, I)."""
        return self._sum(vectors.expand(*self._votes.shape[:2], -1), over_children=False)

    def _sum(self, other: Tensor, over_children: bool) -> Tensor:
        other = other.contiguous()
        if not (torch.is_grad_enabled() and self._votes.requires_grad):
            return _plain_sum(self._votes, other, over_children)
        if not self._placeholders:
            self._placeholders = list(_Gather.apply(self._votes))
        return _Sum.apply(self._placeholders.pop(), self._votes, other, over_children)
