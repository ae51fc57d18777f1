"""Layers that look like heads, rows that look like capsules, and routing that looks like pooling."""

import pytest
import torch
from support.foreign import GRID, IMAGES, D, J, Z, squash
from support.foreign_witnesses import VOTES, K, N, Spelt, route
from support.helpers import close
from torch import nn

import capsx
from capsx.adapt.findings import Finding

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


def wrapped(kind, *arguments, **hints):
    torch.manual_seed(0)
    network = kind(*arguments).eval()
    model = capsx.wrap(network, IMAGES, verbose=False, **hints)
    network(IMAGES)
    return network, model


def cluster(votes, guess=0.0):
    """The votes' mean, weighed by how near they are to a guess, and how close they lie."""
    for _ in range(2):
        weights = (-(votes - guess).square().mean(-1, keepdim=True)).softmax(1)
        means = (weights * votes).sum(1)
        guess = means[:, None]
    return means, (-(weights * (votes - guess).square()).sum(1).mean(-1).log()).sigmoid()


class TwoClusterings(Spelt):
    def __init__(self, in_sequence):
        super().__init__()
        self.in_sequence, self.second = in_sequence, nn.Parameter(torch.randn(N, J, D, Z) / 2)

    def forward(self, x):
        poses = self.poses(x)
        self.first_means, first = cluster(VOTES["einsum"](poses, self.weights))
        guess = self.first_means[:, None] if self.in_sequence else 0.0
        self.second_means, second = cluster(VOTES["einsum"](poses, self.second), guess)
        return second if self.in_sequence else (first + second) / 2


@pytest.mark.parametrize("in_sequence", [False, True])
def test_heads_are_parallel_only_if_none_is_made_from_another(in_sequence):
    network, model = wrapped(TwoClusterings, in_sequence)
    true = network.second_means if in_sequence else network.first_means
    close(model.trace(IMAGES).capsules, true)
    assert ("heads" in model.found["class capsules"]) != in_sequence


class RowByRow(Spelt):
    """Each pose is a 2 x 2 matrix, whose rows meet the same weights and stay apart in the vote."""

    def __init__(self, gain, votes, routing):
        super().__init__(gain)
        self.by_convolution, self.routing = votes == "convolution", routing
        self.window = nn.Conv3d(K, K * J * 3, (2, 1, 1), (2, 1, 1), groups=K)
        self.weights = nn.Parameter(torch.randn(N, J, 2, 3))

    def forward(self, x):
        poses = self.poses(x)
        if self.by_convolution:
            votes = self.window(poses.view(-1, K, GRID, GRID, Z).movedim(-1, 2))
            votes = votes.reshape(-1, K, J, 6, GRID * GRID).movedim(-1, 2).flatten(1, 2)
        else:
            votes = (poses.view(-1, N, 1, 2, 2) @ self.weights).flatten(3)
        return route(votes).norm(dim=-1) if self.routing == "agreement" else cluster(votes)[1]


@pytest.mark.parametrize("votes", ["convolution", "product"])
@pytest.mark.parametrize(
    ("gain", "routing"),
    [("none", "agreement"), ("none", "means"), ("squash", "agreement"), ("layer norm", "means")],
)
def test_the_rows_of_a_matrix_are_not_taken_for_capsules(gain, votes, routing):
    network, model = wrapped(RowByRow, gain, votes, routing)
    if gain == "none":
        assert "were not found" in model.found["primary capsules"]
        hints = {"layer": "primary", "layout": "b (k z) h w: z=4"}
        network, model = wrapped(RowByRow, gain, votes, routing, **hints)
    close(model.trace(IMAGES).layers["primary"], network.seen)
    assert set(model.faults()) <= {Finding.SOFTMAX_AXIS}  # which `cluster` does have


class OneRound(nn.Module):
    """One type with no squash, whose cells share their weights."""

    def __init__(self, ending):
        super().__init__()
        self.ending, self.primary = ending, nn.Conv2d(1, Z, 5, 5)
        self.gate, self.votes = nn.Linear(Z, J), nn.Linear(Z, J * D)
        self.second = nn.Parameter(torch.randn(J, J, D, D))

    def forward(self, x):
        poses = self.primary(x).flatten(2).mT
        shares = self.gate(poses).softmax(2)
        if self.ending == "shares":
            return shares.mean(1)
        votes = self.votes(poses).unflatten(-1, (J, D))
        middle = votes.mean(1) if self.ending == "mean" else (shares[..., None] * votes).sum(1)
        return route(VOTES["einsum"](squash(middle), self.second)).norm(dim=-1)


@pytest.mark.parametrize("ending", ["shares", "mean", "weighted sum"])
def test_one_round_from_one_bare_type_is_asked_about(ending):
    said = wrapped(OneRound, ending)[1].found["primary capsules"]
    assert "plain CNN" not in said
    assert "layout=" in said
    network, model = wrapped(OneRound, ending, layer="primary", layout="b (k z) h w: z=4")
    close(model.trace(IMAGES).layers["primary"], network.primary(IMAGES)[:, :, None])


class CutHead(Spelt):
    def __init__(self, cut):
        super().__init__()
        self.cut, self.second = cut, nn.Parameter(torch.randn(N, J, D, Z) / 2)

    def forward(self, x):
        poses = self.poses(x)
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.cut != "no_grad"):
            given = poses.detach() if self.cut == "before" else poses
            total = route(VOTES["einsum"](given, self.second)).norm(dim=-1) * 1
        total = total.detach() if self.cut == "after" else total
        total += route(VOTES["einsum"](poses, self.weights)).norm(dim=-1)
        return total / 2


def gradient_of(model):
    images = IMAGES.clone().requires_grad_()
    return torch.autograd.grad(model(images)[:, 0].sum(), images)[0]


@pytest.mark.parametrize("cut", ["before", "after"])
def test_a_detached_head_keeps_its_part_of_the_gradient(cut):
    close(gradient_of(wrapped(CutHead, cut)[1]), gradient_of(wrapped(CutHead, None)[0]))


def test_a_head_with_no_gradient_is_not_left_out_of_a_map():
    with pytest.raises(capsx.NotApplicable, match="switched off"):
        capsx.explain(wrapped(CutHead, "no_grad")[1], IMAGES[0], "integrated-gradients")


class HeldGate(Spelt):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(Z, J)

    def forward(self, x):
        poses = self.poses(x)
        shares = self.gate(poses).detach().softmax(2)[..., None]
        return squash((shares * VOTES["einsum"](poses, self.weights)).sum(1)).norm(dim=-1)


def test_detached_couplings_stay_detached():
    network, model = wrapped(HeldGate)
    close(gradient_of(model), gradient_of(network))
