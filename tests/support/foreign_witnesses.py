"""Networks made of a gain, a way to vote and a way to route, each in several spellings.

`network.seen` is the true (B, Z, K, H, W) layer of the last pass.
"""

import torch
from torch import nn
from torch.nn import functional as F

from support.foreign import GRID, D, J, Z, squash

K = 2
N = K * GRID * GRID


def layer_norm_by_hand(poses):
    centred = poses - poses.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt()


def repeated_gain(poses):
    length = poses.norm(dim=-1, keepdim=True).expand_as(poses)
    return length / (1 + length**2) * poses


def squash_in_place(poses):
    length = poses.norm(dim=-1, keepdim=True)
    return poses.clone().mul_(length / (1 + length**2))


def squash_by_product(poses):
    square = (poses[..., None, :] @ poses[..., None])[..., 0]
    return poses * square.sqrt() / (1 + square)


GAINS = {
    "none": lambda poses: poses,
    "squash": squash,
    "repeated gain": repeated_gain,
    "by product": squash_by_product,
    "in place": squash_in_place,
    "group norm": lambda poses: F.group_norm(poses.reshape(-1, 2 * Z), 2).view(poses.shape),
    "layer norm": lambda poses: F.layer_norm(poses, (Z,)),
    "layer norm by hand": layer_norm_by_hand,
    "unit length": lambda poses: F.normalize(poses, dim=-1),
    "root mean square": lambda poses: poses / (poses**2).mean(-1, keepdim=True).add(1e-6).sqrt(),
}
#: From (B, N, Z) poses and (N, J, D, Z) weights to (B, N, J, D) votes.
VOTES = {
    "einsum": lambda u, w: torch.einsum("bzn,njdz->bnjd", u.mT, w),
    "matmul": lambda u, w: (w @ u[:, :, None, :, None].repeat(1, 1, J, 1, 1))[..., 0],
    "multiplied": lambda u, w: (u[:, :, None, None] * w).mean(-1),
    "shared linear": lambda u, w: F.linear(u, w[0].flatten(0, 1)).unflatten(-1, (J, D)),
    "linear for each class": lambda u, w: torch.stack([F.linear(u, each) for each in w[0]], 2),
    "conv1d": lambda u, w: F.conv1d(u.mT, w[0].reshape(-1, Z, 1)).mT.unflatten(-1, (J, D)),
    "grouped conv1d": lambda u, w: F.conv1d(
        u.reshape(-1, N * Z, 1), w.reshape(-1, Z, 1), groups=N
    ).view(-1, N, J, D),
}
COUPLINGS = {
    "softmax": lambda logits: logits.softmax(2),
    "by hand": lambda logits: logits.exp() / logits.exp().sum(2, keepdim=True),
    "sigmoid": torch.sigmoid,
}


def route(votes, couple=COUPLINGS["softmax"]):
    logits = torch.zeros(votes.shape[:3])
    for _ in range(3):
        parents = squash((couple(logits)[..., None] * votes).sum(1))
        logits = logits + (votes * parents[:, None]).sum(-1)
    return parents


class Spelt(nn.Module):
    def __init__(self, gain="squash", votes="einsum", couplings="softmax"):
        super().__init__()
        self.spelling = gain, votes, couplings
        self.primary = nn.Conv2d(1, K * Z, 5, 5)
        self.weights = nn.Parameter(torch.randn(N, J, D, Z) / 2)

    def cells(self, x):
        """(B, K, H, W, Z)."""
        return self.primary(x).unflatten(1, (K, Z)).movedim(2, -1)

    def poses(self, x):
        poses = GAINS[self.spelling[0]](self.cells(x))
        self.seen = poses.movedim(-1, 1)
        return poses.reshape(-1, N, Z)

    def forward(self, x):
        _, votes, couplings = self.spelling
        return route(VOTES[votes](self.poses(x), self.weights), COUPLINGS[couplings]).norm(dim=-1)


class MadeByEinsum(Spelt):
    def __init__(self):
        super().__init__()
        self.maker = nn.Parameter(torch.randn(K, Z, K * Z))

    def cells(self, x):
        return torch.einsum("bchw,kzc->bkhwz", self.primary(x), self.maker)


class MadeByConv1d(Spelt):
    def __init__(self):
        super().__init__()
        self.maker = nn.Conv1d(K * Z, K * Z, 1)

    def cells(self, x):
        return self.maker(self.primary(x).flatten(2)).view(-1, K, Z, GRID, GRID).movedim(2, -1)


class RoutedFromOneChild(Spelt):
    def poses(self, x):
        votes, logits = self.cells(x)[:, None], torch.zeros(len(x), 1, K, GRID, GRID, 1)
        for _ in range(2):
            poses = squash((logits.softmax(2) * votes).sum(1))
            logits = logits + (votes * poses[:, None]).sum(-1, keepdim=True)
        self.seen = poses.movedim(-1, 1)
        return poses.reshape(-1, N, Z)


class TwoGridsJoined(Spelt):
    def __init__(self):
        super().__init__()
        self.coarse = nn.Conv2d(1, K * Z, 10, 10)
        self.weights = nn.Parameter(torch.randn(N + 4 * K, J, D, Z) / 2)

    def poses(self, x):
        fine = self.cells(x)
        self.seen = squash(fine).movedim(-1, 1)
        coarse = self.coarse(x).movedim(1, -1).reshape(len(x), -1, Z)
        return squash(torch.cat([fine.reshape(-1, N, Z), coarse], dim=1))


class TwoHeads(TwoGridsJoined):
    def forward(self, x):
        heads = zip(self.poses(x).split(N, 1), self.weights.split(N), strict=True)
        return sum(route(VOTES["einsum"](*head)).norm(dim=-1) for head in heads) / 2


class SquashedOverTypes(Spelt):
    axis = 1

    def poses(self, x):
        poses = squash(self.cells(x), self.axis)
        self.seen = poses.movedim(-1, 1)
        return poses.reshape(-1, N, Z)


class SquashedOverColumns(SquashedOverTypes):
    axis = 3


class SquashedOverAllChannels(Spelt):
    def poses(self, x):
        poses = squash(self.primary(x), 1).unflatten(1, (K, Z))
        self.seen = poses.transpose(1, 2)
        return poses.movedim(2, -1).reshape(-1, N, Z)


class ScrambledAfterSquash(Spelt):
    def poses(self, x):
        return super().poses(x).mT.reshape(-1, N, Z)


class ScrambledAfterNorm(ScrambledAfterSquash):
    def __init__(self):
        super().__init__("layer norm by hand")


class TrunkNorm(Spelt):
    """A norm over all of a cell's channels, as ends a transformer, is no capsule's."""

    def __init__(self):
        super().__init__("none")

    def cells(self, x):
        tokens = F.layer_norm(self.primary(x).movedim(1, -1), (K * Z,))
        return tokens.unflatten(-1, (K, Z)).movedim(3, 1)


class SummedAtOnce(Spelt):
    """The votes add up types and dimensions alike, so only a gain tells them apart."""

    def __init__(self, gain="layer norm"):
        super().__init__(gain)

    def forward(self, x):
        poses = self.poses(x).view(len(x), K, -1, Z).permute(0, 3, 1, 2)
        return squash(torch.einsum("bzkc,kcjdz->bjd", poses, self.weights.view(K, -1, J, D, Z)))


class TrunkNormSummedAtOnce(SummedAtOnce):
    cells = TrunkNorm.cells


class MapsNormed(Spelt):
    """An instance norm, and votes that add up the cells too."""

    def cells(self, x):
        return F.instance_norm(self.primary(x)).unflatten(1, (K, Z)).movedim(2, -1)

    def forward(self, x):
        return squash(torch.einsum("bnz,njdz->bjd", self.poses(x), self.weights))


class SelfRouted(Spelt):
    def __init__(self):
        super().__init__("none")
        self.gate = nn.Linear(Z, J)

    def forward(self, x):
        return self.gate(self.poses(x)).softmax(2).mean(1)


class NormedUnderADenseHead(Spelt):
    def __init__(self):
        super().__init__("layer norm")
        self.head = nn.Linear(N * Z, J)

    def forward(self, x):
        return self.head(self.poses(x).flatten(1))


class OneType(nn.Module):
    """Two layers whose children share their matrices, and no squash before the first."""

    def __init__(self, votes, couplings):
        super().__init__()
        self.spelling = votes, couplings
        self.primary = nn.Conv2d(1, Z, 5, 5)
        self.first = nn.Parameter(torch.randn(1, J, D, Z))
        self.second = nn.Parameter(torch.randn(J, J, D, D))

    def forward(self, x):
        votes, couple = VOTES[self.spelling[0]], COUPLINGS[self.spelling[1]]
        self.seen = self.primary(x)[:, :, None]
        middle = route(votes(self.seen.flatten(2).mT, self.first) + 0.1, couple)
        return route(VOTES["einsum"](middle, self.second), couple).norm(dim=-1)


class WholeMaps(Spelt):
    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.randn(Z, J, D, N) / 2)

    def poses(self, x):
        poses = squash(self.primary(x).view(-1, Z, N))
        self.seen = poses.mT[..., None, None]
        return poses


class GroupedSelfRouting(Spelt):
    def __init__(self):
        super().__init__("none")
        self.gate = nn.Conv2d(K * Z, K * J, 1, groups=K)

    def forward(self, x):
        grid = self.primary(x)
        self.seen = grid.unflatten(1, (K, Z)).transpose(1, 2)
        return self.gate(grid).unflatten(1, (K, J)).softmax(2).mean((1, 3, 4))


class VotesByConv3d(Spelt):
    def __init__(self, gain):
        super().__init__(gain)
        self.voting = nn.Conv3d(1, J * D, (Z, 3, 3), (Z, 1, 1))

    def forward(self, x):
        grid = self.poses(x).view(-1, K, GRID, GRID, Z).movedim(-1, 2).flatten(1, 2)
        votes = self.voting(grid[:, None]).flatten(2).mT.unflatten(-1, (J, D))
        return route(votes).norm(dim=-1)


class VotesInWindows(Spelt):
    def __init__(self, gain):
        super().__init__(gain)
        self.weights = nn.Parameter(torch.randn(K, 4, J, D, Z))

    def forward(self, x):
        grid = self.poses(x).view(-1, K, GRID, GRID, Z).movedim(-1, 2).flatten(1, 2)
        windows = F.unfold(grid, 2).unflatten(1, (K, Z, 4))
        votes = torch.einsum("bkzuw,kujdz->bkuwjd", windows, self.weights)
        return route(votes.flatten(1, 3)).norm(dim=-1)


class Matrices(Spelt):
    def __init__(self, gain):
        super().__init__(gain)
        self.weights = nn.Parameter(torch.randn(N, J, 2, 2))

    def forward(self, x):
        return route((self.poses(x).view(-1, N, 1, 2, 2) @ self.weights).flatten(3)).norm(dim=-1)


class MatricesSquashedWhole(Matrices):
    def poses(self, x):
        poses = squash(self.cells(x).unflatten(-1, (2, 2)), (-2, -1)).flatten(-2)
        self.seen = poses.movedim(-1, 1)
        return poses.reshape(-1, N, Z)


class ScrambledAtOnce(Spelt):
    def poses(self, x):
        grid = self.primary(x)
        self.seen = grid.unflatten(1, (K, Z)).transpose(1, 2)
        return GAINS[self.spelling[0]](grid.view(-1, N, Z))


class FilledIn(Spelt):
    def cells(self, x):
        given = super().cells(x)
        cells = torch.zeros(given.shape)
        for kind in range(K):
            cells[:, kind] = given[:, kind]
        return cells


class WeighedByDimension(Spelt):
    """No vote mixes a capsule's dimensions, so the votes cannot show what a capsule is."""

    def forward(self, x):
        return squash((self.poses(x)[:, :, None] * self.weights[:, :, 0]).sum(1)).norm(dim=-1)


def make(name, *arguments):
    torch.manual_seed(0)
    return globals()[name](*arguments).eval()
