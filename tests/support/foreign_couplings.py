"""Small networks that differ in how they hold their couplings.

After a pass, `network.noted` has each routed layer as its author would draw it: the (B, I, J)
couplings of each iteration, and the poses and activations of the children and of the parents.
With `network.uniform` set, it does not route.
"""

from dataclasses import dataclass, field

import torch
from torch import nn
from torch.nn import functional as F

from support.foreign import squash
from support.helpers import noise

IMAGES = noise(4, 1, 12, 12) ** 3
TYPES, GRID, Z, D = 2, 3, 4, 8
CHILDREN = TYPES * GRID * GRID


@dataclass
class Noted:
    children: torch.Tensor
    activations: torch.Tensor
    iterations: list = field(default_factory=list)
    parents: torch.Tensor = None
    parent_activations: torch.Tensor = None


class ChildrenFirst(nn.Module):
    """(B, I, J), with the children by row, column and type."""

    uniform = False

    def __init__(self, classes=6):
        super().__init__()
        self.primary = nn.Conv2d(1, TYPES * Z, 4, 4)
        self.W = nn.Parameter(torch.randn(CHILDREN, classes, D, Z))

    def poses(self, x):
        return squash(5 * self.primary(x).movedim(1, -1).reshape(len(x), -1, Z))

    def vote(self, u):
        return torch.einsum("ijdz,biz->bijd", self.W, u)

    def softmax(self, logits, axis):
        return (0 * logits if self.uniform else logits).softmax(axis)

    def note(self, couplings):
        layer = self.noted[-1]
        layer.iterations.append(couplings.detach().clone().expand(len(layer.children), -1, -1))

    def route(self, votes):
        logits = torch.zeros(votes.shape[:3])
        for _ in range(3):
            c = self.softmax(logits, 2)
            self.note(c)
            v = squash((c[..., None] * votes).sum(1))
            logits = logits + (votes * v[:, None]).sum(-1)
        return v

    def layer(self, u, votes):
        self.noted.append(Noted(u, u.norm(dim=-1)))
        v = self.route(votes)
        self.noted[-1].parents, self.noted[-1].parent_activations = v, v.norm(dim=-1)
        return v

    def forward(self, x):
        self.noted, u = [], self.poses(x)
        return self.layer(u, self.vote(u))


class ParentsFirst(ChildrenFirst):
    """(B, J, I), matrix products, and detached votes in all rounds but the last."""

    axis = 1

    def route(self, votes):
        votes = votes.transpose(1, 2).contiguous()
        logits = torch.zeros(votes.shape[:3])
        for given in (votes.detach(), votes.detach(), votes):
            c = self.softmax(logits, self.axis)
            self.note(c.mT)
            v = squash(c[:, :, None] @ given)
            logits = logits + (given @ v.mT)[..., 0]
        return v[:, :, 0]


class Square(ParentsFirst):
    def __init__(self):
        super().__init__(classes=CHILDREN)


class FaintSquareOverChildren(Square):
    """Its couplings are so even that they add up to 1 along both axes."""

    axis = 2

    def vote(self, u):
        return super().vote(u) / 1e4


class SharedLogits(ChildrenFirst):
    """(1, I, J, 1) logits that take the batch's mean agreement, repeated as (B, I, J, 1, 1)."""

    def route(self, votes):
        votes = votes[..., None]
        logits = torch.zeros(1, *votes.shape[1:3], 1)
        for _ in range(3):
            c = torch.cat([self.softmax(logits, 2)] * len(votes)).unsqueeze(4)
            self.note(c[..., 0, 0])
            v = squash((c * votes).sum(1, keepdim=True), 3)
            agreement = votes.transpose(3, 4) @ torch.cat([v] * CHILDREN, dim=1)
            logits = logits + agreement.squeeze(4).mean(0, keepdim=True)
        return v[:, 0, :, :, 0]


class CopiesOverDimensions(ChildrenFirst):
    """(J, B, I, 1, D), through a softmax on a flattened view."""

    def agreement(self, votes, v):
        return (votes * v).sum(-1, keepdim=True)

    def route(self, votes):
        votes = votes.permute(2, 0, 1, 3)[:, :, :, None]
        logits = torch.zeros(votes.shape)
        for _ in range(3):
            turned = logits.transpose(0, 4).contiguous()
            c = self.softmax(turned.view(-1, len(votes)), 1).view(turned.shape).transpose(0, 4)
            self.note(c[..., 0, 0].permute(1, 2, 0))
            v = squash((c * votes).sum(2, keepdim=True))
            logits = logits + self.agreement(votes, v)
        return v[:, :, 0, 0].transpose(0, 1)


class EachDimensionAlone(CopiesOverDimensions):
    def agreement(self, votes, v):
        return votes * v


class LearntPrior(ChildrenFirst):
    """The first couplings are (I, J), from a parameter. A bias is added before the squash."""

    def __init__(self):
        super().__init__()
        self.prior = nn.Parameter(torch.randn(CHILDREN, 6))
        self.bias = nn.Parameter(torch.randn(6, D))

    def route(self, votes):
        logits = self.prior
        for _ in range(3):
            c = self.softmax(logits, -1)
            self.note(c)
            v = squash((c.unsqueeze(-1) * votes).sum(1) + self.bias)
            logits = logits + (votes * v[:, None]).sum(-1)
        return v


class LogSoftmax(ChildrenFirst):
    def softmax(self, logits, axis):
        return (0 * logits if self.uniform else logits).log_softmax(axis).exp()


class ClassesReversed(ChildrenFirst):
    def forward(self, x):
        v = super().forward(x)[:, torch.arange(5, -1, -1)]
        layer = self.noted[0]
        layer.iterations = [c.flip(2) for c in layer.iterations]
        layer.parents, layer.parent_activations = v, layer.parent_activations.flip(1)
        return v


class AttentionWithPrior(LearntPrior):
    """One round. The couplings are noted before the prior is added."""

    def route(self, votes):
        c = self.softmax(torch.einsum("bijd,bkjd->bij", votes, votes) / D**0.5, 2)
        self.note(c)
        return squash(((c + self.prior)[..., None] * votes).sum(1))


class AttentionAmongChildren(ChildrenFirst):
    """Self-attention, which is no routing, comes between two squashes."""

    def poses(self, x):
        u = super().poses(x)
        return squash(u + (u @ u.mT).softmax(-1) @ u)


class TwoLayers(ChildrenFirst):
    """The middle layer has as many capsules as the example has images."""

    def __init__(self, middle=4):
        super().__init__(classes=middle)
        self.second = nn.Parameter(torch.randn(middle, 6, 10, D))

    def forward(self, x):
        u = super().forward(x)
        return self.layer(u, (self.second @ u[:, :, None, :, None])[..., 0])


class TwoLayersOfFourImages(TwoLayers):
    def forward(self, x):
        return super().forward(x.view(4, 1, 12, 12))


class SigmoidThenSoftmax(TwoLayers):
    def softmax(self, logits, axis):
        return logits.sigmoid() if len(self.noted) == 1 else logits.softmax(axis)


class Leaky(ChildrenFirst):
    def softmax(self, logits, axis):
        return F.pad(logits, (1, 0)).softmax(axis)[..., 1:]


class BestParentOnly(ChildrenFirst):
    def softmax(self, logits, axis):
        c = logits.softmax(axis)
        return c * (c == c.amax(axis, keepdim=True))


class VotesInEachRound(ChildrenFirst):
    def forward(self, x):
        u, logits = self.poses(x), torch.zeros(len(x), CHILDREN, 6)
        self.noted = [Noted(u, u.norm(dim=-1))]
        for _ in range(3):
            votes, c = self.vote(u), self.softmax(logits, 2)
            self.note(c)
            v = squash((c[..., None] * votes).sum(1))
            logits = logits + (votes * v[:, None]).sum(-1)
        self.noted[0].parents, self.noted[0].parent_activations = v, v.norm(dim=-1)
        return v


class UntilSettled(ChildrenFirst):
    """The number of its rounds depends on the images."""

    def forward(self, x):
        self.rounds = 2 if x.max() == 0 else 4 if x.min() == 1 else 3
        return super().forward(x).norm(dim=-1)

    def route(self, votes):
        logits = torch.zeros(votes.shape[:3])
        for _ in range(self.rounds):
            v = squash((logits.softmax(2)[..., None] * votes).sum(1))
            logits = logits + (votes * v[:, None]).sum(-1)
        return v


class EM(nn.Module):
    """Matrix capsules with activations of their own. It returns (poses, activations)."""

    uniform = False

    def __init__(self):
        super().__init__()
        self.pose, self.active = nn.Conv2d(1, TYPES * 4, 4, 4), nn.Conv2d(1, TYPES, 4, 4)
        self.W = nn.Parameter(torch.randn(CHILDREN, 6, 2, 2))

    def primary(self, x):
        poses = 3 * self.pose(x).movedim(1, -1).reshape(len(x), GRID, GRID, TYPES, 4)
        return poses, self.active(x).sigmoid().movedim(1, -1)

    def route(self, poses, active, weights):
        """From (N, I, 4) poses and (N, I) activations."""
        layer = Noted(poses, active)
        count, (children, parents) = len(poses), weights.shape[:2]
        matrices = poses.view(count, children, 1, 2, 2).repeat(1, 1, parents, 1, 1)
        votes = (matrices @ weights).flatten(3)
        r = torch.empty(count, children, parents).fill_(1 / parents)
        for _ in range(2):
            layer.iterations.append(r.detach().clone())
            r = r * active[..., None]
            mass = r.sum(1, keepdim=True)
            share = (r / (mass + 1e-8))[..., None]
            mean = (share * votes).sum(1, keepdim=True)
            variance = (share * (votes - mean) ** 2).sum(1, keepdim=True) + 0.1
            activation = torch.sigmoid(-(variance.log().sum(3) * mass) / 10)
            log_p = -((votes - mean) ** 2 / variance + variance.log()).sum(3) / 2
            r = ((log_p + activation.log()) * (0 if self.uniform else 1)).softmax(2)
        layer.parents, layer.parent_activations = mean[:, 0], activation[:, 0]
        self.noted.append(layer)
        return layer.parents, layer.parent_activations

    def forward(self, x):
        self.noted, (poses, active) = [], self.primary(x)
        return self.route(poses.flatten(1, 3), active.flatten(1), self.W)


class ConvolutionalEM(EM):
    """Four windows of 2 x 2 cells each route to three parents, and those to the classes."""

    def __init__(self):
        super().__init__()
        self.in_window = nn.Parameter(torch.randn(4 * TYPES, 3, 2, 2))
        self.W = nn.Parameter(torch.randn(4 * 3, 6, 2, 2))

    @staticmethod
    def windows(grid):
        corners = [(0, 0), (0, 1), (1, 0), (1, 1)]
        cut = [grid[:, row : row + 2, column : column + 2] for row, column in corners]
        return torch.stack(cut, dim=1).flatten(0, 1).flatten(1, 3)

    def forward(self, x):
        self.noted = []
        poses, active = self.route(*map(self.windows, self.primary(x)), self.in_window)
        return self.route(poses.reshape(len(x), -1, 4), active.reshape(len(x), -1), self.W)


class SelfRouting(EM):
    """No iterations, and class activations that add up to 1."""

    def __init__(self):
        super().__init__()
        self.R = nn.Parameter(torch.randn(CHILDREN, 6, 4))

    def route(self, poses, active, weights):
        votes = (poses.view(-1, CHILDREN, 1, 2, 2) @ weights).flatten(3)
        c = (torch.einsum("ijz,biz->bij", self.R, poses) * (0 if self.uniform else 1)).softmax(2)
        shares = c * active[..., None]
        mass = shares.sum(1)
        parents = torch.einsum("bij,bijd->bjd", shares / mass[:, None], votes)
        activations = mass / active.sum(1, keepdim=True)
        self.noted.append(Noted(poses, active, [c], parents, activations))
        return parents, activations


class VotesTimesPresence(ChildrenFirst):
    def __init__(self):
        super().__init__()
        self.presence = nn.Conv2d(1, TYPES, 4, 4)

    def forward(self, x):
        self.noted, u = [], self.poses(x)
        active = self.presence(x).sigmoid().movedim(1, -1).flatten(1)
        v = self.layer(u, self.vote(u) * active[:, :, None, None])
        self.noted[0].activations = active
        return v


def make(name):
    torch.manual_seed(0)
    return globals()[name]().eval()
