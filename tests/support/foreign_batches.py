"""Small networks that mix the images of a batch, draw random numbers, or decode in unusual ways."""

import random

import numpy as np
import torch
from torch import nn

SIDE, CHILDREN, J, D = 12, 27, 6, 10
IMAGES = torch.rand(4, 1, SIDE, SIDE, generator=torch.Generator().manual_seed(1))


def make(network, *arguments, **options):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return network(*arguments, **options).eval()


def squash(vectors):
    square = vectors.square().sum(-1, keepdim=True)
    return vectors * square / (1 + square) / (square + 1e-9).sqrt()


def keep_longest(capsules, judged_by):
    return capsules * torch.eye(J)[judged_by.norm(dim=-1).argmax(1)][..., None]


def dense_decoder(pixels=SIDE * SIDE):
    return nn.Sequential(nn.Linear(J * D, 20), nn.Tanh(), nn.Linear(20, pixels), nn.Sigmoid())


class Routed(nn.Module):
    """Two rounds of routing. `noise` disturbs the features, and `mix` changes the agreement."""

    def __init__(self, noise=None, mix=None):
        super().__init__()
        self.noise, self.mix = noise, mix
        self.conv = nn.Conv2d(1, 12, 4, stride=4)
        self.weights = nn.Parameter(torch.randn(CHILDREN, J, D, 4) / 2)

    def rounds(self, images):
        features = self.conv(images)
        if self.noise:
            features = self.noise(features)
        children = squash(features.movedim(1, -1).reshape(len(images), CHILDREN, 4))
        votes = torch.einsum("ijdz,biz->bijd", self.weights, children)
        early = squash(votes.sum(1) / J)
        logits = torch.einsum("bijd,bjd->bij", votes, early)
        if self.mix:
            logits = self.mix(logits)
        return early, squash(torch.einsum("bij,bijd->bjd", logits.softmax(2), votes))

    def forward(self, images):
        return self.rounds(images)[1]


class OwnGenerator:
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def __call__(self, features):
        return features * torch.tensor(self.generator.uniform(size=features.shape)).float()


NOISES = {
    "dropout": lambda features: nn.functional.dropout(features, 0.3, training=True),
    "torch": lambda features: features + torch.randn(features.shape),
    "numpy": lambda features: features * np.random.uniform(0.5, 1),
    "python": lambda features: features * random.uniform(0.5, 1),
    "own generator": OwnGenerator(),
}
MIXES = {
    "mean": lambda logits: logits.mean(0, keepdim=True).expand_as(logits),
    "earlier rows": lambda logits: logits.cumsum(0),
    "later rows": lambda logits: logits.flip(0).cumsum(0).flip(0),
    "two rows back": lambda logits: logits + torch.cat([logits[:2] * 0, logits[:-2]]),
    "largest value": lambda logits: logits / logits.max(),
}


class Recurrent(Routed):
    """An LSTM reads the batch as one sequence."""

    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(J * D, 8), nn.Linear(8, J)

    def forward(self, images):
        return self.head(self.lstm(super().forward(images).flatten(1))[0])


class Decoding(Routed):
    """`feed` makes the decoder's input of the two rounds' capsules."""

    def __init__(self, feed=lambda early, last: last, pixels=SIDE * SIDE):
        super().__init__()
        self.feed, self.painter = feed, dense_decoder(pixels)

    def forward(self, images):
        early, last = self.rounds(images)
        masked = keep_longest(self.feed(early, last), last)
        return last, self.painter(masked.flatten(1))


class SkipsToTheImage(Decoding):
    def forward(self, images):
        capsules, painted = super().forward(images)
        return capsules, painted * images.flatten(1)


class DenseHead(Routed):
    def __init__(self, classes=4):
        super().__init__()
        self.head, self.painter = nn.Linear(J * D, classes), dense_decoder()

    def forward(self, images):
        flat = super().forward(images).flatten(1)
        return self.head(flat), self.painter(flat)


class IdleProjection(Routed):
    """Its unused head has as many outputs as a 6 x 6 image."""

    def __init__(self):
        super().__init__()
        self.projection = nn.Sequential(nn.Linear(J * D, 36), nn.Sigmoid())
