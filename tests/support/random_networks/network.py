"""A network with given habits. After a pass, it and its heads hold what was true of that pass."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from support.foreign import squash

CELL = 4  #: pixels from one primary capsule to the next
FEATURES, MIDDLE_CAPSULES = 10, 5
OVER_PARENTS, OVER_CHILDREN = "shares over parents", "shares over children"
GATES = "independent gates"

#: What `forward` does to the image, and how many pixels a side loses by it.
PREPARATIONS = {
    "whole": (lambda x: x, 0),
    "centre crop": (lambda x: x[..., 6:-6, 6:-6], 12),
    "corner crop": (lambda x: x[..., 8:, :-8], 8),
    "pad": (lambda x: F.pad(x, (4, 0, 0, 4)), -4),
    "mirror": (lambda x: x.flip(-1), 0),
    "upside down": (lambda x: torch.flip(x, [2]), 0),
}


def squash_by_norm(s, axis):
    length = s.norm(dim=axis, keepdim=True)
    return s * (length / (1 + length**2))


def squash_by_normalize(s, axis):
    square = s.pow(2).sum(axis).unsqueeze(axis)
    return square / (1 + square) * F.normalize(s, dim=axis)


def squash_by_exp(s, axis):
    length = torch.linalg.vector_norm(s, dim=axis, keepdim=True)
    return (1 - 1 / length.exp()) * (s / (length + 1e-9))


def squash_by_rsqrt(s, axis):
    square = (s * s).sum(axis, keepdim=True)
    return s * torch.rsqrt(square + 1e-12) * (1 - (1 + square).reciprocal())


def layer_norm(s, axis):
    size = s.shape[axis]
    return F.layer_norm(s.transpose(axis, -1), (size,)).transpose(axis, -1) / math.sqrt(size)


SQUASHES = {
    "squash": squash,
    "by norm": squash_by_norm,
    "by normalize": squash_by_normalize,
    "by exp": squash_by_exp,
    "by rsqrt": squash_by_rsqrt,
}
NORMS = {**SQUASHES, "layer norm": layer_norm, "none": lambda s, axis: s}
JOINS = {
    "mean": lambda first, second: (first + second) / 2,
    "stacked mean": lambda first, second: torch.stack([first, second], 1).mean(1),
    "sum": lambda first, second: first + second,
    "maximum": torch.maximum,
}


class Couplings(NamedTuple):
    values: Tensor  #: (B, children, parents) in the last iteration; a convolution's have more axes
    kind: str


class Primary(nn.Module):
    """From features to (B, N, Z) capsules."""

    def __init__(self, habits, stride):
        super().__init__()
        self.layout, self.norm = habits.layout, NORMS[habits.norm]
        k, z = self.types, self.dimensions = habits.types, habits.dimensions
        self.grid = {"h": habits.rows * 2 // stride, "w": habits.columns * 2 // stride}
        self.count = k * self.grid["h"] * self.grid["w"]
        by_position = self.layout in ("by position", "a linear layer on channels last")
        self.order = "(h w k)" if by_position else "(k h w)"

        def convolution(channels):
            return nn.Conv2d(FEATURES, channels, stride, stride)

        if self.layout == "a convolution per dimension":
            self.parts = nn.ModuleList(convolution(k) for _ in range(z))
        elif self.layout == "a convolution per type":
            self.parts = nn.ModuleList(convolution(z) for _ in range(k))
        elif self.layout == "a linear layer on channels last":
            self.pool, self.linear = nn.AvgPool2d(stride), nn.Linear(FEATURES, k * z)
        else:
            self.conv = convolution(k * z)

    def forward(self, x):
        batch, k, z, axis = len(x), self.types, self.dimensions, -1
        if self.layout == "by type":
            poses = self.conv(x).view(batch, k, z, -1).transpose(2, 3).reshape(batch, -1, z)
        elif self.layout == "by position":
            poses = self.conv(x).permute(0, 2, 3, 1).contiguous().view(batch, -1, z)
        elif self.layout == "types last in the channels":
            poses = self.conv(x).view(batch, z, -1).transpose(1, 2)
        elif self.layout == "dimensions first":
            poses, axis = self.conv(x).unflatten(1, (k, z)).transpose(1, 2).flatten(2), 1
        elif self.layout == "a convolution per dimension":
            poses = torch.cat([part(x).view(batch, -1, 1) for part in self.parts], -1)
        elif self.layout == "a convolution per type":
            poses = torch.cat([part(x).flatten(2).mT for part in self.parts], 1)
        else:
            poses = self.linear(self.pool(x).permute(0, 2, 3, 1)).reshape(batch, -1, z)
        normalised = self.norm(poses, axis)
        self.seen = (poses, normalised)
        return normalised.transpose(1, 2) if axis == 1 else normalised

    def on_grid(self, children):
        """(B, N, Z) in this layer's order, as (B, Z, K, H, W)."""
        return rearrange(children, f"b {self.order} z -> b z k h w", **self.grid)

    def truths(self):
        """The capsules before and after their norm, each (B, Z, K, H, W)."""
        is_turned = self.layout == "dimensions first"
        return [self.on_grid(each.mT if is_turned else each) for each in self.seen]


class Votes(nn.Module):
    """From (B, I, Z) children to (B, I, J, D) votes, each about `length` times its child's length."""

    def __init__(self, spelling, children, size, parents, parent_size, length):
        super().__init__()
        self.spelling, self.parents = spelling, parents
        deviation = length / math.sqrt(parent_size)
        if spelling == "shared linear":
            self.linear = nn.Linear(size, parents * parent_size, bias=False)
            nn.init.normal_(self.linear.weight, std=deviation / 2)  # like votes pile up
        else:
            self.W = nn.Parameter(deviation * torch.randn(children, parents, parent_size, size))

    def forward(self, u):
        if self.spelling == "einsum":
            return torch.einsum("ijdz,biz->bijd", self.W, u)
        if self.spelling == "matmul":
            return torch.matmul(self.W, u[:, :, None, :, None]).squeeze(-1)
        if self.spelling == "multiply and sum":
            return (self.W * u[:, :, None, None]).sum(-1)
        if self.spelling == "classes first":
            votes = u[None, :, :, None] @ self.W.permute(1, 0, 3, 2)[:, None]
            return votes.squeeze(3).permute(1, 2, 0, 3)
        return self.linear(u).unflatten(-1, (self.parents, -1))


class Agreement(nn.Module):
    """Routing by agreement. Like the other layers it returns its parents' poses and activations."""

    def __init__(self, habits, routing, children, size, parents):
        super().__init__()
        self.routing, self.squash = routing, SQUASHES.get(habits.norm, squash)
        self.last_squash = habits.last_squash
        self.kind = {"over children": OVER_CHILDREN, "sigmoid": GATES}.get(routing, OVER_PARENTS)
        share = {OVER_PARENTS: 1 / parents, OVER_CHILDREN: 2 / children, GATES: 1 / 2}[self.kind]
        length = 1 / (share * math.sqrt(children))  # so that parents are neither 0 nor 1 long
        self.votes = Votes(habits.votes, children, size, parents, habits.class_dimensions, length)

    def couple(self, logits):
        if self.routing == "softmax by hand":
            powers = (logits - logits.amax(2, keepdim=True)).exp()
            return powers / powers.sum(2, keepdim=True)
        if self.routing == "sigmoid":
            return logits.sigmoid()
        return logits.softmax(1 if self.routing == "over children" else 2)

    def forward(self, u, _presence=None):
        votes = self.votes(u)
        logits = torch.zeros(votes.shape[:3])
        for rounds_left in (2, 1, 0):
            shares = self.couple(logits)
            if self.routing == "in place":
                heard = votes.detach() if rounds_left else votes
                parents = self.squash(total := torch.einsum("bij,bijd->bjd", shares, heard), -1)
                if rounds_left:
                    logits += torch.einsum("bijd,bjd->bij", heard, parents)
            else:
                parents = self.squash(total := (shares[..., None] * votes).sum(1), -1)
                logits = logits + (votes * parents[:, None]).sum(-1)
        self.couplings = Couplings(shares, self.kind)
        parents = parents if self.last_squash else total
        return parents, parents.norm(dim=-1)


class SelfRouting(nn.Module):
    """Each child's pose gives its couplings, as in Hahn et al. 2019."""

    def __init__(self, habits, routing, children, size, parents):
        super().__init__()
        self.gate, self.votes = nn.Parameter(3 * torch.randn(children, parents, size)), None
        if routing == "self":
            self.votes = Votes(habits.votes, children, size, parents, habits.class_dimensions, 3)

    def forward(self, u, presence):
        shares = torch.einsum("ijz,biz->bij", self.gate, u).softmax(2)
        self.couplings = Couplings(shares, OVER_PARENTS)
        weights = shares * presence
        activations = weights.sum(1) / presence.sum(1)
        if self.votes is None:
            return None, activations
        weights = weights / weights.sum(1, keepdim=True)
        return (weights[..., None] * self.votes(u)).sum(1), activations


class Clustering(nn.Module):
    """Like EM routing: a parent is the mean of its votes, and is active if they lie close."""

    def __init__(self, habits, _routing, children, size, parents):
        super().__init__()
        self.votes = Votes(habits.votes, children, size, parents, habits.class_dimensions, 2)

    def forward(self, u, presence):
        votes = self.votes(u)
        shares = torch.full(votes.shape[:3], 1 / votes.shape[2])
        for rounds_left in (1, 0):
            weights = shares * presence
            weights = (weights / weights.sum(1, keepdim=True))[..., None]
            means = (weights * votes).sum(1)
            distances = (votes - means[:, None]) ** 2
            spread = (weights * distances).sum(1) + 1e-3
            activations = (-1 - spread.log().mean(-1)).sigmoid()
            if rounds_left:
                shares = (activations[:, None].log() - distances.sum(-1)).softmax(2)
        self.couplings = Couplings(shares, OVER_PARENTS)
        return means, activations


class Convolutional(nn.Module):
    """As in DeepCaps, a vote comes from 3 x 3 capsules, so the couplings belong to no one child."""

    types = 2

    def __init__(self, size):
        super().__init__()
        self.window = nn.Conv2d(size, self.types * size, 3, padding=1)
        nn.init.normal_(self.window.weight, std=0.7 / math.sqrt(size))

    def forward(self, grid):
        batch, size, types, rows, columns = grid.shape
        votes = self.window(grid.transpose(1, 2).flatten(0, 1))
        votes = votes.view(batch, types, self.types, size, rows, columns)
        logits = torch.zeros(batch, types, self.types, 1, rows, columns)
        for _ in range(2):
            shares = logits.softmax(2)
            parents = squash((shares * votes).sum(1), 2)
            logits = logits + (votes * parents[:, None]).sum(3, keepdim=True)
        self.couplings = Couplings(shares, OVER_PARENTS)
        self.parents = parents
        return parents.permute(0, 1, 3, 4, 2).reshape(batch, -1, size)


class Head(nn.Module):
    """Primary capsules, perhaps a layer in between, and the class layer."""

    def __init__(self, habits, stride):
        super().__init__()
        self.primary, self.earlier, self.presence = Primary(habits, stride), None, None
        children, size = self.primary.count, habits.dimensions
        if habits.earlier == "dense":
            squashing = replace(habits, last_squash=True)
            self.earlier = Agreement(squashing, "dynamic", children, size, MIDDLE_CAPSULES)
            children, size = MIDDLE_CAPSULES, habits.class_dimensions
        elif habits.earlier == "convolutional":
            self.earlier = Convolutional(size)
            children = children // habits.types * Convolutional.types
        elif not habits.scores_are_lengths:
            self.presence = nn.Conv2d(FEATURES, habits.types, stride, stride)
        last = Clustering if habits.routing == "em" else SelfRouting
        last = Agreement if habits.scores_are_lengths else last
        self.last = last(habits, habits.routing, children, size, habits.classes + habits.background)

    def forward(self, features):
        children, presence = self.primary(features), None
        if isinstance(self.earlier, Convolutional):
            children = self.earlier(self.primary.on_grid(children))
        elif self.earlier:
            children, _ = self.earlier(children)
        if self.presence:
            presence = self.presence(features).sigmoid()
            presence = rearrange(presence, f"b k h w -> b {self.primary.order} 1")
        elif not isinstance(self.last, Agreement):
            presence = children.norm(dim=-1, keepdim=True)
        self.capsules, activations = self.last(children, presence)
        return activations


class Network(nn.Module):
    def __init__(self, habits):
        super().__init__()
        self.habits = habits
        lost = PREPARATIONS[habits.image][1]
        self.input_shape = (1, CELL * habits.rows + lost, CELL * habits.columns + lost)
        self.stem = nn.Conv2d(1, FEATURES, 3, 2, 1)
        nn.init.normal_(self.stem.weight, std=0.7)
        nn.init.uniform_(self.stem.bias, -0.1, 0)  # black gives no features, so a spot stands alone
        strides = {"one": [2], "two": [2, 2], "two on different grids": [2, 1]}[habits.heads]
        self.heads = nn.ModuleList(Head(habits, stride) for stride in strides)

        self.returns = habits.returns
        if habits.routing == "self without votes" and "capsules" in self.returns:
            self.returns = "scores"
        if self.returns == "capsules" and (len(strides) > 1 or not habits.scores_are_lengths):
            self.returns = "capsules and scores"  # the capsules alone would not give the scores
        if self.returns == "reconstruction and scores":
            width = habits.classes + habits.background
            if habits.routing != "self without votes":
                width *= habits.class_dimensions
            self.decoder = nn.Linear(width, math.prod(self.input_shape))

    def prepare(self, x):
        return PREPARATIONS[self.habits.image][0](x)

    def forward(self, x):
        features = self.stem(self.prepare(x)).relu()
        each = [head(features) for head in self.heads]
        joined = JOINS[self.habits.join](*each) if len(each) > 1 else each[0]
        scores = self.scores = self.without_background(joined)
        capsules = self.heads[0].capsules
        if self.returns == "scores":
            return scores
        if self.returns == "capsules":
            return self.without_background(capsules)
        if self.returns == "softmax":
            return scores.softmax(1)
        if self.returns == "log softmax":
            return F.log_softmax(scores, dim=1)
        if self.returns == "capsules and scores":
            return capsules, scores
        if self.returns == "a dict with the prediction":
            return {"class": scores.argmax(1), "out": scores}
        mask = F.one_hot(scores.argmax(1), joined.shape[1])
        kept = joined * mask if capsules is None else (capsules * mask[..., None]).flatten(1)
        return self.decoder(kept).sigmoid().view(x.shape), scores

    def without_background(self, values):
        return values[:, : self.habits.classes] if self.habits.background else values


def build(habits, seed):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return Network(habits).eval()
