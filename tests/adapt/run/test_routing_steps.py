"""Steps before the votes and after their sum, against what each network computed."""

import pytest
import torch
from einops import rearrange
from support.foreign import squash
from support.helpers import close, noise
from torch import nn

import capsx
from capsx.adapt.detect.routing import routed_capsules
from capsx.adapt.detect.routing.elements import random_like

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")

TYPES, Z, GRID, CLASSES, D = 3, 4, 4, 5, 6
IMAGES, OTHERS = noise(4, 1, 12, 12), noise(3, 1, 12, 12, seed=3) ** 3


def _cleared_in_place(sums):
    shifted = sums + 0.1
    shifted[sums.abs().amax(-1) == 0] = 0
    return shifted


def _at_once(terms):
    return terms.sum((1, 2))


CHANGES = {
    "masked in place": _cleared_in_place,
    "where": lambda sums: torch.where(sums > 0, sums, sums / 3),
    "masked_fill": lambda sums: sums.masked_fill(sums < -1, -1),
    "elu": nn.functional.elu,
}
SUMS = {
    "axis by axis": lambda terms: terms.sum(1, keepdim=True).sum(2, keepdim=True)[:, 0, 0],
    "turned between": lambda terms: terms.mean(2).transpose(1, 2).sum(2),
}


class Windows(nn.Module):
    """A grouped convolution makes one vote for each class from each window of each type."""

    def __init__(self, side=1, stride=1, add_up=_at_once, change=torch.clone):
        super().__init__()
        self.primary = nn.Conv2d(1, TYPES * Z, 3, 3)
        self.voting = nn.Conv2d(TYPES * Z, TYPES * CLASSES * D, side, stride, groups=TYPES)
        self.add_up, self.change = add_up, change

    def route(self, votes):
        logits = torch.zeros(*votes.shape[:-1], 1)
        for _ in range(3):
            self.couplings = logits.softmax(3)
            parents = squash(self.change(self.add_up(self.couplings * votes)))
            logits = logits + (votes * parents[:, None, None]).sum(-1, keepdim=True)
        return parents

    def forward(self, x):
        self.poses = squash(5 * self.primary(x).view(-1, TYPES, Z, GRID, GRID), 2)
        votes = self.voting(self.poses.flatten(1, 2))
        return self.route(votes.view(len(x), TYPES, CLASSES, D, -1).permute(0, 1, 4, 2, 3))


class MixedTwice(Windows):
    """Two layers, in which each parent is made of the earlier parents' sums too."""

    def __init__(self):
        super().__init__(change=lambda sums: sums.cumsum(1))
        self.second = nn.Parameter(torch.randn(CLASSES, 7, D, D))

    def forward(self, x):
        votes = torch.einsum("ijdz,biz->bijd", self.second, super().forward(x))
        return self.route(votes[:, None])


class Unsquashed(Windows):
    """Its scores are no lengths, so only a hint says that the sums are capsules."""

    def __init__(self, axis=3):
        super().__init__()
        self.axis = axis
        self.last, self.head = nn.Identity(), nn.Linear(CLASSES * D, CLASSES)

    def forward(self, x):
        self.poses = squash(5 * self.primary(x).view(-1, TYPES, Z, GRID, GRID), 2)
        votes = self.voting(self.poses.flatten(1, 2))
        votes = votes.view(len(x), TYPES, CLASSES, D, -1).permute(0, 1, 4, 2, 3)
        self.couplings = (votes * votes.mean((1, 2), keepdim=True)).sum(-1, True).softmax(self.axis)
        return self.head(self.last(_at_once(self.couplings * votes)).flatten(1))


def wrapped(make, hints=None, **options):
    torch.manual_seed(0)
    network = make(**options).eval()
    return network, capsx.wrap(network, IMAGES, verbose=False, **(hints or {}))


def check_layer(network, model, side=1):
    assert "routing" in model.capabilities, model.found
    [layer] = model.trace(OTHERS, routing=True).routing
    parents = network(OTHERS)
    windows = rearrange(network.poses, "b k z (h y) (w x) -> b (k h w) (y x) z", y=side, x=side)
    close(layer.couplings, network.couplings.flatten(1, 2)[..., 0])
    close(layer.children.poses, windows.flatten(2))
    close(layer.children.activations, windows.norm(dim=-1).mean(dim=-1))
    assert (layer.children.grid is None) == (side > 1)
    return layer, parents


@pytest.mark.parametrize(
    "options",
    [
        *({"change": change} for change in CHANGES.values()),
        *({"add_up": add_up} for add_up in SUMS.values()),
        {"side": GRID},
        {"side": 2, "stride": 2},
    ],
    ids=[*CHANGES, *SUMS, "whole types", "separate windows"],
)
def test_the_layer_is_the_networks_own(options):
    layer, parents = check_layer(*wrapped(Windows, **options), options.get("side", 1))
    close(layer.parents.poses, parents)


def test_a_vote_that_cancels_on_the_first_random_poses_hides_no_layer(monkeypatch):
    def equal_at_first(node, seed=0):
        return random_like(node, seed) * seed

    def cancelling():
        network = Windows()
        network.voting.weight.data[0, :, 0, 0] = torch.tensor([1.0, -1.0, 1.0, -1.0])
        return network

    monkeypatch.setattr(routed_capsules, "random_like", equal_at_first)
    check_layer(*wrapped(cancelling))


def test_groups_of_capsules_can_be_inspected(tmp_path):
    _, model = wrapped(Windows, side=2, stride=2)
    assert "12 children (groups of 4 capsules)" in model.found["routing"]
    data = noise(10, 1, 12, 12), torch.arange(10) % CLASSES
    capsx.inspect(model, data, analyses=["routing"], out=tmp_path)
    assert "tree_score" in (tmp_path / "inspect.json").read_text()


@pytest.mark.parametrize("side", [2, 3])
def test_windows_that_overlap_are_refused(side):
    assert "from one alone" in wrapped(Windows, side=side)[1].lacks["routing"]


def test_layers_with_one_cause_share_a_clause_that_names_no_useless_hint():
    said = wrapped(MixedTwice)[1].found["routing"]
    assert said.startswith("not read: each of the layers") and said.count("no parents") == 1
    assert "capsules=" not in said


def test_the_hint_that_is_named_works():
    assert "capsules=" in wrapped(Unsquashed)[1].lacks["routing"]
    check_layer(*wrapped(Unsquashed, {"capsules": "last"}))


def test_no_hint_is_named_where_another_cause_would_remain():
    """A softmax over the types alone adds up to 1 neither over children nor over parents."""
    said = wrapped(Unsquashed, axis=1)[1].lacks["routing"]
    assert said == wrapped(Unsquashed, {"capsules": "last"}, axis=1)[1].lacks["routing"]
    assert "do not add up to 1" in said
