"""Small networks that differ in what they return."""

import torch
from torch import nn
from torch.nn import functional as F

from support.foreign import SIDE, D, J, N, Z, squash


class Returning(nn.Module):
    """Routes to `count` capsules, and returns whatever `ending(self, capsules)` makes of them."""

    def __init__(self, ending, count=J, axis=-1):
        super().__init__()
        torch.manual_seed(0)
        self.ending = ending
        self.primary = nn.Conv2d(1, 2 * Z, 5, 5)
        self.routing = Routing(count, axis)
        self.heads = nn.ModuleDict(
            {str(size): nn.Linear(count * D, size) for size in (1, 4, J, 100, SIDE**2)}
        )

    def capsules(self, x):
        return self.routing(squash(self.primary(x).permute(0, 2, 3, 1).reshape(len(x), N, Z)))

    def head(self, capsules, size):
        return self.heads[str(size)](capsules.flatten(1))

    def forward(self, x):
        return self.ending(self, self.capsules(x))


class Routing(nn.Module):
    def __init__(self, count, axis):
        super().__init__()
        self.axis, self.weights = axis, nn.Parameter(torch.randn(N, count, D, Z))

    def forward(self, children):
        votes = torch.einsum("njdz,bnz->bnjd", self.weights, children)
        logits = torch.zeros(votes.shape[:3])
        for _ in range(2):
            parents = squash((logits.softmax(2)[..., None] * votes).sum(1), self.axis)
            logits = logits + (votes * parents[:, None]).sum(-1)
        return parents


def lengths(capsules):
    return capsules.norm(dim=-1)


def one_hot(scores):
    return F.one_hot(scores.argmax(1), scores.shape[1]).float()


def masked(capsules):
    return capsules * one_hot(lengths(capsules))[..., None]


def both(p):
    return torch.stack([1 - p.flatten(), p.flatten()], dim=1)


def other_rank(rank):
    """A classifier of signals or of volumes."""
    convolution = {1: nn.Conv1d, 3: nn.Conv3d}[rank]
    pool = {1: nn.AdaptiveAvgPool1d, 3: nn.AdaptiveAvgPool3d}[rank]
    return nn.Sequential(convolution(1, 4, 3), pool(1), nn.Flatten(), nn.Linear(4, J))


class OtherRanksInside(nn.Module):
    """A model of images that starts with a Conv3d and goes on with a Conv1d."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv3d(1, 4, (1, 5, 5), 5), nn.Conv1d(4, J, 16)

    def forward(self, x):
        return self.second(self.first(x[:, None]).relu().flatten(2))[..., 0]
