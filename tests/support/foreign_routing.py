"""Small networks that differ in how they route. With `by_hand` set, each holds its own routing."""

import torch
from captum.attr import IntegratedGradients
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from support.helpers import noise

TYPES, WIDTH, CHILDREN, CLASSES = 2, 4, 32, 7
IMAGES = noise(4, 1, 14, 14)


def two_step_reference(model, images, target, baseline):
    terms = IntegratedGradients(model).attribute(
        images, baseline, target, n_steps=2, method="riemann_middle"
    )
    return terms.sum(dim=1).float()


def held_reference(network, images, target):
    network.by_hand = True
    pixels = images.clone().requires_grad_()
    network.lengths(pixels)[:, target].sum().backward()
    network.by_hand = False
    return (pixels.grad * images).sum(dim=1)


class Routed(nn.Module):
    by_hand = False

    def __init__(self, *trunk):
        super().__init__()
        self.trunk = nn.Sequential(nn.Conv2d(1, 6, 5), *(trunk or [nn.ReLU()]))
        self.primary = nn.Conv2d(6, TYPES * WIDTH, 4, 2)
        self.weights = nn.Parameter(2 * torch.randn(CHILDREN, CLASSES, 10, WIDTH))

    def held(self, factor):
        return factor.detach() if self.by_hand else factor

    def squash(self, vectors):
        length = vectors.norm(dim=-1, keepdim=True)
        return vectors * self.held(length / (1 + length.square()))

    def children_of(self, images):
        grid = 3 * self.primary(self.trunk(images))
        return self.squash(grid.movedim(1, -1).reshape(len(images), CHILDREN, WIDTH))

    def couple(self, logits):
        return logits.softmax(dim=-1)

    def route(self, votes):
        logits = votes.new_zeros(votes.shape[:-1])
        for _ in range(3):
            parents = self.squash((self.held(self.couple(logits))[..., None] * votes).sum(dim=-3))
            logits = logits + (parents.unsqueeze(-3) * votes).sum(dim=-1)
        return parents

    def capsules(self, images):
        return self.route(torch.einsum("cpdw,bcw->bcpd", self.weights, self.children_of(images)))

    def lengths(self, images):
        return self.capsules(images).norm(dim=-1)

    def forward(self, images):
        return self.lengths(images)


class Normalised(Routed):
    def __init__(self):
        super().__init__(nn.BatchNorm2d(6), nn.ReLU(inplace=True), nn.MaxPool2d(3, 1, 1))
        self.trunk[1].running_mean.normal_(std=0.2)
        self.trunk[1].running_var.uniform_(0.5, 2)


class BiasesBetweenLayers(Routed):
    def __init__(self):
        super().__init__()
        self.dense, self.mix = nn.Linear(WIDTH, WIDTH), nn.Conv1d(CHILDREN, CHILDREN, 1)
        self.shift = nn.Parameter(torch.randn(WIDTH))

    def children_of(self, images):
        second = self.squash(self.dense(super().children_of(images)).relu_())
        return self.squash(self.mix(second) - self.shift)


class Checkpointed(Routed):
    def __init__(self, reentrant):
        super().__init__()
        self.reentrant = reentrant

    def children_of(self, images):
        return checkpoint(super().children_of, images, use_reentrant=self.reentrant)

    def route(self, votes):
        return checkpoint(super().route, votes, use_reentrant=self.reentrant)


class ImageByImage(Routed):
    def route(self, votes):
        return torch.stack([Routed.route(self, one) for one in votes])


class Gridless(Routed):
    def __init__(self):
        super().__init__()
        self.primary = nn.Linear(600, CHILDREN * WIDTH)

    def children_of(self, images):
        flat = self.primary(self.trunk(images).flatten(1))
        return self.squash(3 * flat.view(len(images), CHILDREN, WIDTH))


class MaskedByLabel(Routed):
    def __init__(self):
        super().__init__()
        self.decoder = nn.Sequential(nn.Linear(CLASSES * 10, 196), nn.Sigmoid())

    def forward(self, images, labels):
        capsules = self.capsules(images)
        kept = capsules * torch.eye(CLASSES)[labels].unsqueeze(-1)
        return capsules.norm(dim=-1), self.decoder(kept.flatten(1))


class OverChildrenFlattened(Routed):
    def couple(self, logits):
        rows = logits.mT.reshape(-1, CHILDREN)
        return rows.softmax(dim=1).view(-1, CLASSES, CHILDREN).mT


class OverParentsFlattened(Routed):
    def couple(self, logits):
        return logits.reshape(-1, CLASSES).softmax(dim=1).view(logits.shape)


class DividedBySum(Routed):
    def couple(self, logits):
        weights = logits.sigmoid()
        return weights / weights.sum(dim=1, keepdim=True)


class Attention(nn.Module):
    """As many heads as there are classes."""

    def forward(self, grid):
        tokens = grid.flatten(2).mT.unsqueeze(1).expand(-1, CLASSES, -1, -1)
        mixed = (tokens @ tokens.mT).softmax(dim=-1) @ tokens
        return grid + mixed.mean(dim=1).mT.reshape(grid.shape)


class CosineAttention(nn.Module):
    def forward(self, grid):
        tokens = grid.flatten(2).mT
        unit = F.normalize(tokens, dim=-1)
        mixed = (4 * unit @ unit.mT).softmax(dim=-1) @ tokens
        return grid + mixed.mT.reshape(grid.shape)


class Weigh(nn.Module):
    def forward(self, logits):
        return logits.mean(), F.softplus(logits) / 4


class UnusualCouplings(Routed):
    def __init__(self):
        super().__init__()
        self.weigh = Weigh()

    def couple(self, logits):
        return self.weigh(logits)[1]


class Shrink(nn.Module):
    """Too long for a squash to be recognised as one."""

    def forward(self, vectors, held):
        length = vectors.norm(dim=-1, keepdim=True)
        return length, vectors * held(3 * length.tanh() / length)


class UnusualSquash(Routed):
    def __init__(self):
        super().__init__()
        self.shrink = Shrink()

    def children_of(self, images):
        second = super().children_of(images).flip(-1) + 0.1
        return self.shrink(second, self.held)[1]


class Routing(nn.Module):
    def forward(self, votes, route):
        return route(votes)


class OneRoutingModule(Routed):
    def __init__(self):
        super().__init__()
        self.routing = Routing()

    def route(self, votes):
        return self.routing(votes, super().route)


class ByActivations(Routed):
    """No squash: a class's score is its share of the children's activations."""

    def forward(self, images):
        poses = self.primary(self.trunk(images)).movedim(1, -1).reshape(-1, CHILDREN, WIDTH)
        active = poses[..., :1].sigmoid()
        shares = torch.einsum("cpw,bcw->bcp", self.weights[:, :, 0], poses).softmax(dim=-1)
        return ((active * shares).sum(dim=1) / active.sum(dim=1)).log()


def plain_cnn():
    return nn.Sequential(nn.Conv2d(1, 4, 5), nn.ReLU(), nn.Flatten(), nn.Linear(400, CLASSES))
