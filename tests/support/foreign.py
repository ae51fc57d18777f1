"""Small capsule networks written as other people write them, bugs and all.

`network.seen` is the true primary layer of the last pass, and `network.canonical` arranges it, or
its gradient, as (B, Z, K, H, W). `network.truth` is the scores that should be explained.
"""

import torch
from torch import nn
from torch.nn import functional as F

from support.helpers import as_bytes, noise

K, Z, J, D, SIDE, GRID = 2, 4, 6, 8, 20, 4
N = K * GRID * GRID
IMAGES = as_bytes(noise(4, 1, SIDE, SIDE) ** 3) / 255


def squash(s, dim=-1):
    square = (s**2).sum(dim, keepdim=True)
    return square / (1 + square) * s / torch.sqrt(square + 1e-12)


def unsafe_squash(s, dim=-1):
    square = (s * s).sum(dim, keepdim=True)
    return square * s / ((1.0 + square) * square.sqrt())


def decoder(inputs=J * D):
    return nn.Sequential(
        nn.Linear(inputs, 9), nn.ReLU(inplace=True), nn.Linear(9, SIDE**2), nn.Sigmoid()
    )


class Base(nn.Module):
    """Capsules ordered by type, (B, K·H·W, Z); returns lengths."""

    bias, squash = True, staticmethod(squash)

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 9, 9, bias=self.bias)
        self.primary = nn.Conv2d(9, K * Z, 6, 2, bias=self.bias)
        self.W = nn.Parameter(2 * torch.randn(N, J, D, Z))

    def features(self, x):
        return F.relu(4 * self.conv(x), inplace=True)

    def capsules(self, x):
        x = self.primary(self.features(x)).view(-1, K, Z, GRID, GRID)
        self.seen = self.squash(x.permute(0, 1, 3, 4, 2).reshape(-1, N, Z))
        return self.seen

    def canonical(self, u):
        return u.reshape(-1, K, GRID, GRID, Z).permute(0, 4, 1, 2, 3)

    def couple(self, logits):
        return F.softmax(logits, dim=2)

    def route(self, u):
        votes = torch.matmul(self.W, u[:, :, None, :, None]).squeeze(-1)
        logits = torch.zeros(votes.shape[:3])
        for _ in range(3):
            v = self.squash((self.couple(logits)[..., None] * votes).sum(1))
            logits = logits + (votes * v[:, None]).sum(-1)
        self.v, self.truth = v, v.norm(dim=-1)
        return v

    def forward(self, x):
        return self.route(self.capsules(x)).norm(dim=-1)


class ByPosition(Base):
    """Channels last; returns (reconstruction, capsules), masked by the longest inside forward."""

    def __init__(self):
        super().__init__()
        self.decoder = decoder()

    def capsules(self, x):
        x = self.primary(self.features(x)).permute(0, 2, 3, 1).contiguous().view(len(x), -1, Z)
        norm = torch.norm(x, p=2, dim=-1, keepdim=True)
        self.seen = norm**2 / (1 + norm**2) / (norm + 1e-8) * x
        return self.seen

    def canonical(self, u):
        return u.reshape(-1, GRID, GRID, K, Z).permute(0, 4, 3, 1, 2)

    def forward(self, x):
        v = self.route(self.capsules(x))
        mask = torch.eye(J)[v.norm(dim=-1).argmax(dim=1)]
        return self.decoder((v * mask[..., None]).flatten(1)).view(-1, 1, SIDE, SIDE), v


class Parallel(Base):
    """A convolution per dimension; classes first, a bare squeeze, softmaxed lengths, one-hot labels."""

    def __init__(self):
        super().__init__()
        self.primary = nn.ModuleList(nn.Conv2d(9, K, 6, 2) for _ in range(Z))
        self.decoder = decoder()

    def capsules(self, x):
        x = self.features(x)
        self.seen = squash(
            torch.cat([conv(x).view(len(x), -1, 1) for conv in self.primary], dim=-1)
        )
        return self.seen

    def forward(self, x, y=None):
        v = self.route(self.capsules(x)).transpose(0, 1)[:, :, None, None].squeeze().transpose(0, 1)
        classes = F.softmax((v**2).sum(dim=-1) ** 0.5, dim=-1)
        if y is None:
            y = torch.eye(J).index_select(0, classes.max(dim=1)[1].data)
        return classes, self.decoder((v * y[:, :, None]).reshape(len(x), -1))


class DimensionsFirst(Parallel):
    """(B, Z, N), squashed over the wrong axis; logits averaged over the batch; (B, J, D, 1)."""

    def capsules(self, x):
        x = self.features(x)
        self.seen = squash(
            torch.stack([conv(x) for conv in self.primary], 1).view(len(x), Z, -1), 2
        )
        return self.seen.transpose(1, 2)

    def canonical(self, u):
        return u.reshape(-1, Z, K, GRID, GRID)

    def couple(self, logits):
        return F.softmax(logits.mean(dim=0, keepdim=True), dim=2)

    def forward(self, x):
        return self.route(4 * self.capsules(x)).unsqueeze(-1)


class LabelledDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = decoder()

    def forward(self, v, labels):
        return self.layers((v * F.one_hot(labels, J)[..., None]).flatten(1))


class Scrambled(Base):
    """view(B, -1, Z) with no permute; a dict; a decoder that forward never calls, for integer labels."""

    def __init__(self):
        super().__init__()
        self.reconstruction = LabelledDecoder()

    def capsules(self, x):
        self.seen = self.primary(self.features(x))
        return squash(self.seen.view(len(x), -1, Z))

    def canonical(self, u):
        return u.reshape(-1, K, Z, GRID, GRID).transpose(1, 2)

    def forward(self, x):
        v = self.route(u := self.capsules(x))
        return {"primary": u, "capsules": v, "log_probabilities": v.norm(dim=-1).log_softmax(dim=1)}


class ScrambledParallel(Parallel):
    """Stacked convolutions viewed as (B, N, Z); softmax over children; (capsules, decoding, mask)."""

    def capsules(self, x):
        x = self.features(x)
        self.seen = torch.stack([conv(x) for conv in self.primary], dim=1)
        return unsafe_squash(self.seen.view(len(x), N, -1))

    canonical = DimensionsFirst.canonical

    def couple(self, logits):
        return F.softmax(logits, dim=1)

    def forward(self, x):
        v = self.route(self.capsules(x))[..., None]
        mask = torch.eye(J)[v.norm(dim=2)[..., 0].argmax(dim=1)]
        return v, self.decoder((v * mask[:, :, None, None]).view(len(x), -1)), mask


class FiveAxes(Base):
    """A convolution per type, each squashed alone; (B, K, H, W, Z); labels required; scaled logits."""

    def __init__(self):
        super().__init__()
        self.primary = nn.ModuleList(nn.Conv2d(9, Z, 6, 2) for _ in range(K))
        self.decoder = decoder(D)

    def capsules(self, x):
        x = self.features(x)
        self.seen = torch.stack(
            [squash(conv(x), dim=1).permute(0, 2, 3, 1) for conv in self.primary], 1
        )
        return self.seen.flatten(1, 3)

    def forward(self, x, labels):
        v = self.route(self.capsules(x))
        return self.decoder(v[torch.arange(len(x)), labels + 0]), 10 * v.norm(dim=-1)


class NaNOnBlack(Base):
    """No biases and no epsilon; a softmax written by hand."""

    bias, squash = False, staticmethod(unsafe_squash)

    def couple(self, logits):
        return logits.exp() / logits.exp().sum(dim=2, keepdim=True)


class Unwatched(Base):
    """Early iterations under no_grad, updated in place; a squash by F.normalize; einsum votes."""

    @staticmethod
    def squash(s):
        square = s.pow(2).sum(dim=2)
        return F.normalize(s, dim=2) * (square / (1 + square)).view(len(s), -1, 1)

    def route(self, u):
        votes, logits = torch.einsum("njdz,bnz->bnjd", self.W, u), torch.zeros(len(u), N, J)
        with torch.no_grad():
            for _ in range(2):
                v = self.squash(torch.einsum("bnj,bnjd->bjd", self.couple(logits), votes))
                logits += torch.einsum("bnjd,bjd->bnj", votes, v)
        v = self.squash(torch.einsum("bnj,bnjd->bjd", self.couple(logits), votes))
        self.truth = v.norm(dim=-1)
        return v


class Faint(Base):
    """Tiny untrained capsules, the class ones squashed over an axis of size 1."""

    def __init__(self):
        super().__init__()
        self.W.data /= 200

    def squash(self, s):
        return squash(s) if s.shape[1] == N else squash(s[..., None])[..., 0]


class FixedBatch(Base):
    """Works on four images only, and wants normalised input."""

    def forward(self, x):
        return super().forward(x.view(4, 1, SIDE, SIDE))


class MatrixCapsules(nn.Module):
    """EM-like, with channels last (B, H, W, 17·K); returns log-probabilities of its activations."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Sequential(nn.Conv2d(1, 9, 9), nn.BatchNorm2d(9), nn.ReLU())
        self.pose, self.active = nn.Conv2d(9, 16 * K, 6, 2), nn.Conv2d(9, K, 6, 2)
        self.W = nn.Parameter(3 * torch.randn(1, N, J, 4, 4))

    def canonical(self, u):
        return u.reshape(-1, K, 16, GRID, GRID).transpose(1, 2)

    def capsules(self, x):
        x = self.conv(x)
        self.seen = self.pose(x)
        both = torch.cat([self.seen, self.active(x).sigmoid()], dim=1).permute(0, 2, 3, 1)
        return both[..., : 16 * K].contiguous(), both[..., 16 * K :].contiguous()

    def route(self, pose, active):
        votes = torch.matmul(pose.view(-1, N, 1, 4, 4).repeat(1, 1, J, 1, 1), self.W).flatten(3)
        r = active.view(-1, N, 1, 1) / active.view(-1, N, 1, 1).sum(dim=1, keepdim=True)
        mean = (r * votes).sum(dim=1)
        self.truth = torch.sigmoid(
            -(r * (votes - mean[:, None]) ** 2).sum(dim=1).log().mean(dim=-1)
        )
        return mean, self.truth

    def forward(self, x):
        return self.route(*self.capsules(x))[1].log_softmax(dim=1)


class PoseAndActivation(MatrixCapsules):
    """One convolution for both, split into a tuple; returns (poses, activations)."""

    def __init__(self):
        super().__init__()
        self.pose = nn.Conv2d(9, 17 * K, 6, 2)
        del self.active

    def canonical(self, u):
        return u.reshape(-1, K, 17, GRID, GRID)[:, :, :16].transpose(1, 2)

    def capsules(self, x):
        self.seen = self.pose(self.conv(x))
        pose, active = self.seen.view(-1, K, 17, GRID * GRID).transpose(2, 3).split([16, 1], dim=3)
        return pose.contiguous(), active.sigmoid().contiguous()

    def forward(self, x):
        return self.route(*self.capsules(x))


class OneCell(Base):
    def __init__(self):
        super().__init__()
        self.primary = nn.Conv2d(9, N * Z, 12)

    def capsules(self, x):
        return squash(self.primary(self.features(x)).view(-1, N, Z))


class TwoHeads(Base):
    """Truly ambiguous: two sets of class capsules."""

    def forward(self, x):
        u = self.capsules(x)
        return self.route(u.flip(1)).norm(dim=-1), self.route(u).norm(dim=-1)


def cnn():
    layers = [
        nn.Conv2d(1, 4, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 8, 3, padding=1),
        nn.ReLU(True),
    ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8 * 8 * 8, J))


def make(name):
    torch.manual_seed(0)
    return globals()[name]().eval()
