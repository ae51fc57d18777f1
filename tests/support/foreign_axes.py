"""Small capsule networks of signals and volumes. `seen` is the primary layer, (B, Z, K, *G)."""

import math

import torch
from torch import nn

from support.foreign import D, J, K, Z, squash

SHAPES = {1: (2, 45), 3: (2, 9, 11, 13)}


def inputs_of(shape, count=4):
    """Signed, and far outside [0, 1]."""
    return 2 + 3 * torch.randn(count, *shape, generator=torch.Generator().manual_seed(0))


class Plain(nn.Module):
    """Returns the lengths and a reconstruction. With no biases, its terms add up to the score."""

    def __init__(self, shape):
        super().__init__()
        torch.manual_seed(0)
        self.shape = shape
        self.make_layers(shape[0], getattr(nn, f"Conv{len(shape) - 1}d"))
        count = self.poses(torch.zeros(1, *shape))[0, 0].numel()
        self.W = nn.Parameter(torch.randn(count, J, D, Z) / 2)
        self.decoder = nn.Linear(J * D, math.prod(shape))

    def make_layers(self, channels, convolution):
        self.conv = convolution(channels, 9, 3, bias=False)
        self.primary = convolution(9, K * Z, 3, 2, bias=False)

    def poses(self, x):
        return self.primary(self.conv(x).relu()).unflatten(1, (K, Z)).transpose(1, 2)

    def in_a_row(self, poses):
        self.seen = squash(poses, 1)
        return self.seen.flatten(2).mT

    def take(self, x):
        return x

    def forward(self, x):
        votes = torch.einsum("njdz,bnz->bnjd", self.W, self.in_a_row(self.poses(self.take(x))))
        logits = torch.zeros(votes.shape[:3])
        for _ in range(3):
            self.couplings = logits.softmax(2)
            self.v = squash((self.couplings[..., None] * votes).sum(1))
            logits = logits + (votes * self.v[:, None]).sum(-1)
        lengths = self.v.norm(dim=-1)
        mask = torch.eye(J)[lengths.argmax(1)]
        self.decoded = self.decoder((self.v * mask[..., None]).flatten(1)).view(x.shape)
        return lengths, self.decoded


class Parallel(Plain):
    """A convolution for each dimension, after pooling."""

    def make_layers(self, channels, convolution):
        pool = getattr(nn, f"MaxPool{len(self.shape) - 1}d")(2)
        self.conv = nn.Sequential(convolution(channels, 9, 2, bias=False), pool, nn.ReLU(True))
        self.primary = nn.ModuleList(convolution(9, K, 2, bias=False) for _ in range(Z))

    def poses(self, x):
        x = self.conv(x)
        return torch.stack([convolution(x) for convolution in self.primary], 1)


class Scrambled(Plain):
    def in_a_row(self, poses):
        self.seen = poses
        return squash(poses.transpose(1, 2).reshape(len(poses), -1, Z))


class Turned(Plain):
    """Convolves its input with the axes in reverse order, and the last one flipped."""

    def poses(self, x):
        reverse = range(x.ndim - 1, 1, -1)
        return super().poses(x.flip(-1).permute(0, 1, *reverse))


class AsAPicture(Plain):
    """Convolves a signal in two axes: its channels and its time."""

    def make_layers(self, _channels, _convolution):
        self.conv = nn.Conv2d(1, 9, (1, 3), bias=False)
        self.primary = nn.Conv2d(9, K * Z, (1, 3), (1, 2), bias=False)

    def poses(self, x):
        return super().poses(x.unsqueeze(1))


class Mixed(Plain):
    """A dense layer mixes all times before the convolutions, so their cells have no place."""

    def make_layers(self, channels, convolution):
        super().make_layers(channels, convolution)
        self.register_buffer("mixing", torch.randn(self.shape[-1], self.shape[-1]).sign() / 7)

    def poses(self, x):
        return super().poses(x @ self.mixing)


class ChannelsLast(Plain):
    def take(self, x):
        return x.permute(0, 2, 1)


class NoChannels(Plain):
    def take(self, x):
        return x.unsqueeze(1)


class Viewing(Plain):
    """Runs on any shape that has the right number of values."""

    def take(self, x):
        return x.view(-1, *self.shape)
