"""Centred votes beside their squares, with no large temporary in either pass.

It equals

    centred = votes - centre.detach()[:, :, None]
    torch.cat([centred, centred**2], dim=-1)
"""

from typing import Any

import torch
from torch import Tensor


def centred_with_squares(votes: Tensor, centre: Tensor) -> Tensor:
    """Put each vote, less its parent's centre, beside its square.

    One weighted sum of the result gives a router both the mean and the variance of the votes.

    Args:
        votes: (N, J, I, D).
        centre: (N, J, D). It is treated as a constant, and gets no gradient.

    Returns:
        (N, J, I, 2D): the centred votes, then their squares.

    Examples:
        >>> centred_with_squares(torch.full((1, 1, 1, 1), 4.0), torch.ones(1, 1, 1)).flatten()
        tensor([3., 9.])
    """
    return _WithSquares.apply(votes, centre)


class _WithSquares(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, votes: Tensor, centre: Tensor) -> Tensor:
        both = votes.new_empty(*votes.shape[:-1], 2 * votes.shape[-1])
        centred, squares = both.chunk(2, dim=-1)
        torch.sub(votes, centre.unsqueeze(2), out=centred)
        torch.square(centred, out=squares)
        ctx.save_for_backward(both)
        return both

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        centred = ctx.saved_tensors[0].chunk(2, dim=-1)[0]
        by_centred, by_squares = gradient.chunk(2, dim=-1)
        return torch.addcmul(by_centred, by_squares, centred, value=2), None
