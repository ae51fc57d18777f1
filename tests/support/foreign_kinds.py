"""Small networks that differ in their kind of coupling. They note it as `foreign_couplings` do."""

import torch
from torch import nn
from torch.nn import functional as F

from support.foreign import squash
from support.foreign_couplings import CHILDREN, EM, ChildrenFirst, D, Noted, TwoLayers, Z


def _with_maximum_off(logits, axis):
    weights = (logits - logits.max(axis, keepdim=True)[0]).exp()
    return weights / (weights.sum(axis, keepdim=True) + 1e-9)


def _in_place(logits, axis):
    weights = logits.exp().clone()
    weights /= weights.sum(axis, keepdim=True)
    return weights


def _flattened(logits, axis):
    turned = logits.transpose(axis, -1).contiguous()
    return turned.view(-1, turned.shape[-1]).softmax(1).view(turned.shape).transpose(axis, -1)


SOFTMAXES = {
    "plain": lambda logits, axis: logits.softmax(axis),
    "exp twice": lambda logits, axis: logits.exp() / logits.exp().sum(axis, keepdim=True),
    "maximum off": _with_maximum_off,
    "in place": _in_place,
    "flattened": _flattened,
    "log_softmax": lambda logits, axis: logits.log_softmax(axis).exp(),
    "logsumexp": lambda logits, axis: (logits - logits.logsumexp(axis, True)).exp(),
    "reciprocal": lambda logits, axis: logits.exp() * logits.exp().sum(axis, True).reciprocal(),
    "normalize": lambda logits, axis: F.normalize(logits.exp(), 1, axis),
    "temperature": lambda logits, axis: (logits / 0.7).softmax(axis),
    "powers of 2": lambda logits, axis: 2**logits / (2**logits).sum(axis, keepdim=True),
}
GATES = {
    "sigmoid": torch.sigmoid,
    "by hand": lambda logits: 1 / (1 + (-logits).exp()),
    "by tanh": lambda logits: (logits.tanh() + 1) / 2,
    "hard": F.hardsigmoid,
}


class Coupled(ChildrenFirst):
    """With `held` set, no gradient passes through its couplings."""

    held = False

    def __init__(self, couple, classes=6):
        super().__init__(classes)
        self.couple = couple

    def softmax(self, logits, axis):
        couplings = self.couple(0 * logits if self.uniform else logits)
        return couplings.detach() if self.held else couplings


class SelfRoutedVotes(Coupled):
    def __init__(self, couple):
        super().__init__(couple)
        self.gate = nn.Linear(Z, 6)

    def route(self, votes):
        c = self.softmax(4 * self.gate(self.noted[-1].children), 2)
        self.note(c)
        return squash(torch.einsum("bij,bijd->bjd", c, votes))


class ActivationsAlone(EM):
    """Self-routing whose last layer makes no votes."""

    def __init__(self, spelling="sum", classes=6):
        super().__init__()
        self.spelling = spelling
        self.R = nn.Parameter(torch.randn(CHILDREN, classes, 4))

    def route(self, poses, active, weights):
        logits = torch.einsum("ijz,biz->bij", self.R, poses) * (0 if self.uniform else 1)
        c = logits.softmax(2)
        if self.spelling == "matmul":
            mass = (active[:, None] @ c)[:, 0]
        elif self.spelling == "parents first":
            mass = (c.mT * active[:, None]).sum(-1)
        else:
            mass = (c * active[..., None]).sum(1)
        activations = mass / active.sum(1, keepdim=True)
        if self.spelling == "reversed":
            c, activations = c.flip(2), activations[:, torch.arange(5, -1, -1)]
        self.noted.append(Noted(poses, active, [c], None, activations))
        return activations.log()


class TwoSelfRouted(ActivationsAlone):
    def __init__(self):
        super().__init__()
        self.second = nn.Parameter(torch.randn(6, 9, 4))

    def route(self, poses, active, weights):
        c = (torch.einsum("ijz,biz->bij", self.R, poses) * (0 if self.uniform else 1)).softmax(2)
        shares = c * active[..., None]
        mass = shares.sum(1, keepdim=True)
        votes = (poses.view(-1, CHILDREN, 1, 2, 2) @ weights).flatten(3)
        parents = ((shares / mass)[..., None] * votes).sum(1)
        middle = mass[:, 0] / active.sum(1, keepdim=True)
        logits = torch.einsum("ijz,biz->bij", self.second, parents) * (0 if self.uniform else 1)
        last = logits.softmax(2)
        scores = (last * middle[..., None]).sum(1) / middle.sum(1, keepdim=True)
        self.noted += [Noted(poses, active, [c], parents, middle)]
        self.noted += [Noted(parents, middle, [last], None, scores)]
        return scores.log()


def _top_one(logits):
    c = logits.softmax(2)
    return c * (c == c.amax(2, keepdim=True))


UNREADABLE = {
    "leaky": lambda logits: F.pad(logits, (1, 0)).softmax(2)[..., 1:],
    "top one": _top_one,
    "tanh": lambda logits: (logits + 0.1).tanh(),
    "softplus": F.softplus,
}


class OneUnreadable(TwoLayers):
    """Both layers have six parents."""

    def __init__(self, couple, layer):
        super().__init__(middle=6)
        self.couple, self.unreadable = couple, layer

    def softmax(self, logits, axis):
        is_unreadable = len(self.noted) - 1 == self.unreadable
        return self.couple(logits) if is_unreadable else logits.softmax(axis)


class FirstWithNoVotes(TwoLayers):
    """One einsum takes the first layer's couplings, poses and weights."""

    def forward(self, x):
        u, logits = self.poses(x), torch.zeros(len(x), CHILDREN, 4)
        for _ in range(2):
            v = squash(torch.einsum("bij,ijdz,biz->bjd", logits.softmax(2), self.W, u))
            logits = logits + torch.einsum("bjd,ijdz,biz->bij", v, self.W, u)
        self.noted = []
        return self.layer(v, (self.second @ v[:, :, None, :, None])[..., 0])


class TwoHeads(ChildrenFirst):
    def forward(self, x):
        self.noted, u = [], self.poses(x)
        votes = self.vote(u), torch.einsum("ijdz,biz->bijd", self.W.flip(0), u)
        return sum(self.layer(u, each).norm(dim=-1) for each in votes) / 2


class WithBackground(ChildrenFirst):
    def forward(self, x):
        return super().forward(x).norm(dim=-1)[:, 1:]


class AttentionToChildren(ChildrenFirst):
    """A softmax scales the children before they vote, which is no routing."""

    def poses(self, x):
        u = super().poses(x)
        return u * u.sum(-1, keepdim=True).softmax(1)


class FirstByConvolution(ChildrenFirst):
    """As in DeepCaps, a first layer's votes come from a 3 x 3 convolution."""

    def __init__(self, couple):
        super().__init__()
        self.couple, self.window = couple, nn.Conv2d(Z, D, 3, padding=1)

    def poses(self, x):
        u = squash(5 * self.primary(x).view(len(x), 2, Z, 3, 3), 2)
        votes = self.window(u.flatten(0, 1)).view(len(x), 2, 2, Z, 3, 3)
        logits = torch.zeros(len(x), 2, 2, 1, 3, 3)
        for _ in range(2):
            v = squash((self.couple(logits) * votes).sum(1), 2)
            logits = logits + (votes * v[:, None]).sum(3, keepdim=True)
        return v.permute(0, 3, 4, 1, 2).reshape(len(x), -1, Z)
