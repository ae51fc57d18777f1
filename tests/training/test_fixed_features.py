import pytest
import torch
from support.helpers import noise
from torch import nn

import capsx
from capsx.core import Architecture, ArrayDataset, Trace
from capsx.data.views import View
from capsx.runtime import feature_store
from capsx.runtime.shelf import ENTRY_BYTES
from capsx.training import fixed_features
from capsx.training.optimiser import Optimiser

SHAPE = (1, 8, 8)
SETTINGS = {"epochs": 3, "batch_size": 8, "precision": "float32"}


class Recomputing(Architecture):
    def __init__(self, seed=0, trunk_seed=0):
        super().__init__(SHAPE, 2)
        with torch.random.fork_rng():
            torch.manual_seed(trunk_seed)
            self.trunk = nn.Conv2d(1, 3, 5).requires_grad_(False)
            torch.manual_seed(seed)
            self.head = nn.Sequential(nn.Flatten(), nn.Linear(48, 4), nn.Linear(4, 2))
        self.shift, self.images_seen = 0.0, 0

    def run_trunk(self, images):
        self.images_seen += len(images)
        return self.trunk(images + self.shift)

    def trace_features(self, features):
        return Trace(self.head(features).sigmoid())

    def trace(self, images, frozen=False):
        return self.trace_features(self.run_trunk(images))


class Fixed(Recomputing):
    fixed_features = Recomputing.run_trunk


@pytest.fixture
def data():
    feature_store.forget_features()
    return ArrayDataset(noise(20, *SHAPE), torch.arange(20) % 2, ["a", "b"])


def test_one_pass_trains_as_a_pass_in_every_epoch_does(data):
    once, each_epoch = Fixed(), Recomputing()
    rows = capsx.train(once, data, validation=0.2, **SETTINGS)
    expected = capsx.train(each_epoch, data, validation=0.2, **SETTINGS)
    assert rows == [pytest.approx(row) for row in expected]
    torch.testing.assert_close(once.state_dict(), each_epoch.state_dict())
    # One more image, of noise, identifies the frozen part.
    assert (once.images_seen, each_epoch.images_seen) == (20 + 1, 3 * 20)


def test_folds_and_seeds_share_features_and_other_trunks_do_not(data):
    first, second, other_weights, other_input = Fixed(), Fixed(1), Fixed(trunk_seed=1), Fixed()
    other_input.shift = 0.5
    capsx.train(first, View(data, torch.arange(16)), **SETTINGS)
    for model in (second, other_weights, other_input):
        capsx.train(model, View(data, torch.arange(4, 20)), **SETTINGS)
    seen = [model.images_seen - 1 for model in (first, second, other_weights, other_input)]
    assert seen == [16, 4, 16, 16]


def test_augmented_images_go_through_the_trunk_at_every_step(data):
    model = Fixed()
    capsx.train(model, data, augment="flip", **SETTINGS)
    assert model.images_seen == 3 * 20


def test_features_stay_within_their_limit(data, monkeypatch):
    limit = 20 * 48 * 4
    monkeypatch.setattr(fixed_features, "FEATURE_BYTES", limit)
    monkeypatch.setattr(feature_store._unaltered, "limit", limit + 20 * ENTRY_BYTES)
    for trunk_seed in (0, 1):
        capsx.train(Fixed(trunk_seed=trunk_seed), data, **SETTINGS)
    assert feature_store._unaltered.bytes == limit + 20 * ENTRY_BYTES

    monkeypatch.setattr(fixed_features, "FEATURE_BYTES", limit - 1)
    model = Fixed()
    capsx.train(model, data, **SETTINGS)
    assert model.images_seen == 3 * 20 + 1


def test_each_module_learns_at_its_own_rate_and_a_frozen_one_not_at_all():
    model = Fixed()
    model.learning_rate_scales = lambda: {"head.2": 0.5, "head": 0.1}
    before = [parameter.clone() for parameter in model.parameters()]
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    optimiser = Optimiser(model, model, weight_decay=0.0)
    optimiser.step(0.01)
    # Adam's first step moves each weight by the rate.
    moved = [(old - new).mean().item() for old, new in zip(before, model.parameters(), strict=True)]
    assert moved == pytest.approx([0, 0, 0.001, 0.001, 0.005, 0.005], rel=1e-3)

    state, resumed = optimiser.named_state(), Optimiser(model, model, weight_decay=0.0)
    assert {key.split("/")[0] for key in state} == {"2", "3", "4", "5"}
    resumed.load_named_state(state)
    torch.testing.assert_close(resumed.named_state(), state)

    model.learning_rate_scales = lambda: {"haed": 0.1}
    with pytest.raises(capsx.CapsxError, match="haed"):
        Optimiser(model, model, weight_decay=0.0)
