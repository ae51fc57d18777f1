"""Networks that differ in how they make their primary capsules.

`network.seen` is the true (B, Z, K, H, W) layer of the last pass.
"""

import torch
from torch import nn
from torch.nn import functional as F

from support.foreign import GRID, D, J, K, N, Z, squash


class Unsquashed(nn.Module):
    """Poses go straight into votes; only the class capsules are squashed."""

    def __init__(self):
        super().__init__()
        self.primary = nn.Conv2d(1, K * Z, 5, 5)
        self.weights = nn.Parameter(torch.randn(N, J, D, Z))

    def shape(self, poses):
        return poses

    def poses(self, x):
        cells = self.shape(self.primary(x).permute(0, 2, 3, 1).reshape(-1, GRID, GRID, K, Z))
        self.seen = cells.permute(0, 4, 3, 1, 2)
        return cells.reshape(-1, N, Z)

    def vote(self, poses):
        return torch.einsum("njdz,bnz->bnjd", self.weights, poses)

    def forward(self, x):
        return squash(self.vote(self.poses(x)).mean(1)).norm(dim=-1)


class Normed(Unsquashed):
    def shape(self, poses):
        return F.layer_norm(poses, (Z,))


class Exponential(Unsquashed):
    def shape(self, poses):
        length = poses.norm(dim=-1, keepdim=True)
        return (1 - 1 / (length.exp() + 1e-20)) * (poses / (length + 1e-20))


class Multiplied(Unsquashed):
    def vote(self, poses):
        return (poses[:, :, None, None] * self.weights).sum(-1)


class MultipliedMatrices(Unsquashed):
    def vote(self, poses):
        weights = self.weights[:, :, None, :2, :2]
        return (poses.view(-1, N, 1, 2, 2, 1) * weights).sum(-2).flatten(3)


class Pooled(Unsquashed):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(K * Z, N * Z)

    def poses(self, x):
        poses = self.shape(self.dense(self.primary(x).mean((2, 3))).view(-1, N, Z))
        self.seen = poses.transpose(1, 2)[..., None, None]
        return poses


class PooledAndSquashed(Pooled):
    def shape(self, poses):
        return squash(poses)


class PresenceAndPose(nn.Conv2d):
    def forward(self, x):
        presence, poses = super().forward(x).split([K, K * Z], dim=1)
        return presence.sigmoid(), poses


class TwoTensors(Unsquashed):
    def __init__(self):
        super().__init__()
        self.primary = PresenceAndPose(1, K + K * Z, 5, 5)

    def forward(self, x):
        presence, poses = self.primary(x)
        self.seen = poses.unflatten(1, (K, Z)).transpose(1, 2)
        votes = self.vote(poses.permute(0, 2, 3, 1).reshape(-1, N, Z))
        return squash((votes * presence.permute(0, 2, 3, 1).reshape(-1, N, 1, 1)).mean(1))


class ConvolutionalVotes(TwoTensors):
    """Neither a squash nor a product shows its poses; `unused` does not reach the scores."""

    def __init__(self):
        super().__init__()
        self.voting, self.unused = nn.Conv2d(K * Z, J * D, GRID), nn.Tanh()

    def forward(self, x):
        presence, poses = self.primary(x)
        self.unused(poses)
        self.seen = poses.unflatten(1, (K, Z)).transpose(1, 2)
        return (
            self.voting(poses * presence.mean(1, keepdim=True))
            .view(-1, J, D)
            .norm(dim=-1)
            .softmax(1)
        )


class RowsAddedUp(Unsquashed):
    """Matrix poses whose product with the weights is summed over the wrong axis."""

    def vote(self, poses):
        weights = self.weights[:, :, None, :2, :2]
        return (poses.view(-1, N, 1, 2, 2, 1) * weights).sum(3).flatten(3)


class SquashedAcross(PooledAndSquashed):
    def __init__(self):
        super().__init__()
        self.squashed = nn.Identity()

    def shape(self, poses):
        return self.squashed(squash(poses, dim=1))


class ScalarsSquashedFirst(Unsquashed):
    """Each pixel is squashed alone, and a second layer of capsules follows the first."""

    def __init__(self):
        super().__init__()
        self.second = nn.Linear(K * Z, K * Z)

    def shape(self, poses):
        return squash(poses)

    def poses(self, x):
        first = super().poses(squash(x[..., None])[..., 0])
        return squash(self.second(first.reshape(len(x), -1, K * Z)).reshape(-1, N, Z))


class HeadsBeforePoses(Unsquashed):
    """Attention with a matrix for each head comes before the poses, which have no squash."""

    def __init__(self):
        super().__init__()
        self.heads = nn.Parameter(torch.randn(2, K * Z, Z))

    def shape(self, poses):
        tokens = poses.reshape(-1, GRID * GRID, K * Z)
        values = torch.einsum("btc,hcv->bhtv", tokens, self.heads)
        mixed = (values @ values.mT).softmax(-1) @ values
        return (tokens + mixed.transpose(1, 2).flatten(2)).reshape(poses.shape)


class GroupedVotes(nn.Module):
    """Each type of pose votes through its own group of a convolution, and nothing is squashed."""

    def __init__(self):
        super().__init__()
        self.primary = nn.Conv2d(1, K * Z, 5, 5)
        self.voting = nn.Conv2d(K * Z, K * J * D, 3, groups=K)

    def vote(self, poses):
        return self.voting(poses)

    def forward(self, x):
        poses = self.primary(x)
        self.seen = poses.unflatten(1, (K, Z)).transpose(1, 2)
        votes = self.vote(poses).view(len(x), K, J, D, -1)
        distances = (votes - votes.mean((1, 4), keepdim=True)).square().sum(3, keepdim=True)
        means = ((-distances).softmax(2) * votes).sum((1, 4))
        return means.sum(-1).sigmoid()


class TypesInTheBatch(GroupedVotes):
    def __init__(self):
        super().__init__()
        self.voting = nn.Conv2d(Z, J * D, 3)

    def vote(self, poses):
        return self.voting(poses.view(-1, Z, GRID, GRID))


class ConvolutionForEachType(GroupedVotes):
    def __init__(self):
        super().__init__()
        self.voting = nn.ModuleList(nn.Conv2d(Z, J * D, 3) for _ in range(K))

    def vote(self, poses):
        pairs = zip(self.voting, poses.chunk(K, dim=1), strict=True)
        return torch.stack([convolution(own) for convolution, own in pairs], dim=1)


class TypesMixed(GroupedVotes):
    def __init__(self):
        super().__init__()
        self.voting = nn.Conv2d(K * Z, K * J * D, 3)


class ActivationsThenPoses(nn.Module):
    def forward(self, votes):
        self.poses = votes.mean(1)
        return self.poses.sum(-1).sigmoid(), self.poses.reshape(len(votes), -1, 1, 1)


class PosesSecond(Unsquashed):
    def __init__(self):
        super().__init__()
        self.routing = ActivationsThenPoses()

    def forward(self, x):
        return self.routing(self.vote(self.poses(x)))[0]


class GatedCNN(nn.Module):
    """No capsules: SiLU, squeeze-excite, a spatial gate, attention and a cosine head."""

    def __init__(self):
        super().__init__()
        self.conv, self.excite = nn.Conv2d(1, 8, 5, 5), nn.Conv2d(8, 8, 1)
        self.head = nn.Parameter(torch.randn(8, J))

    def forward(self, x):
        x = F.silu(self.conv(x)) / 10
        x = x * self.excite(x.mean((2, 3), keepdim=True)).sigmoid()
        tokens = (x * x.sum(1, keepdim=True).sigmoid()).flatten(2).mT
        keys = F.normalize(tokens, dim=-1)
        tokens = tokens + (keys @ keys.mT).softmax(-1) @ tokens
        return F.normalize(tokens.mean(1)) @ self.head


class SelectedBranches(nn.Module):
    """No capsules: a softmax chooses between two grouped convolutions."""

    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(1, 8, 5, 5), nn.Linear(8, J)
        self.branches = nn.ModuleList(nn.Conv2d(8, 8, 3, padding=1, groups=2) for _ in range(2))

    def forward(self, x):
        x = self.stem(x)
        both = torch.stack([branch(x) for branch in self.branches], dim=1)
        choice = both.mean((3, 4), keepdim=True).softmax(1)
        return self.head((choice * both).sum(1).mean((2, 3)))


def make(name):
    torch.manual_seed(0)
    return globals()[name]().eval()
