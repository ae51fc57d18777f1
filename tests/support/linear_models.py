"""A model whose terms are known, for signals and volumes."""

import torch

from capsx.core import Architecture, Trace, VoteSum


class Linear(Architecture):
    """Class 0 scores `weights · input + bias`, and class 1 a constant."""

    vote_sum = VoteSum(True, True, "it is linear")

    def __init__(self, weights, bias=0.0):
        super().__init__(weights.shape, 2)
        self.weights, self.bias = torch.nn.Parameter(weights), bias
        self.baseline.zero_()

    def trace(self, images, frozen=False):
        score = (images * self.weights).flatten(1).sum(dim=1) + self.bias
        return Trace(torch.stack([score, torch.full_like(score, 0.1)], dim=1))


def tone(cycles, length):
    return torch.sin(2 * torch.pi * cycles * torch.arange(length))
