"""A sanity check's verdict is about the explainer, and not about a broken random network."""

import numpy as np
import pytest
import torch
from support.helpers import close, noise
from torch import nn

import capsx
from capsx.core import Architecture, Explainer, Trace
from capsx.plugins.metrics.randomising import randomised

IMAGES = noise(4, 1, 12, 12)


class Plain(Architecture):
    """A softmax classifier, with a trait of trained networks that random weights break."""

    provides = frozenset()

    def __init__(self, trait):
        super().__init__((1, 12, 12), 3)
        torch.manual_seed(0)
        first, second = nn.Conv2d(1, 16, 3), nn.Conv2d(16, 16, 3, bias=False)
        norm = nn.BatchNorm2d(16) if trait == "silent channel" else nn.Identity()
        self.trunk = nn.Sequential(first, nn.ReLU(), second, norm, nn.ReLU(), nn.Flatten())
        self.head = nn.Linear(16 * 8 * 8, 3)
        with torch.no_grad():
            if trait == "silent channel":
                second.weight[0], norm.running_var[0], norm.eps = 0, 0, 1e-12
            elif trait == "large unused weights":
                first.weight[0], first.bias[0] = 0, 0
                second.weight[:, 0] = 1e5 * (noise(16, 3, 3) - 0.5)
            elif trait == "negative mean":
                second.weight[2:] = -1
                first.bias += 1
        self.eval()

    def trace(self, images, frozen=False):
        return Trace(self.head(self.trunk(images)).softmax(dim=1))


class Scaled(Explainer):
    """The image, times a factor that depends on the model and the targets."""

    def __init__(self, factor):
        self.factor = factor

    def attribute(self, model, batch):
        return batch.images[:, 0] * self.factor(model, batch.targets).reshape(-1, 1, 1)


def check(model, explainer, metric="model-sensitivity", **options):
    result = capsx.explain(model, IMAGES, explainer, target=0)
    return capsx.evaluate(model, IMAGES, result, metric, **options)


def is_same(model, trained):
    return torch.equal(model.head.weight, trained.head.weight)


@pytest.mark.parametrize("trait", ["silent channel", "large unused weights", "negative mean"])
def test_a_gradient_passes_and_a_control_fails_whatever_random_weights_would_break(trait):
    model = Plain(trait)
    values = check(model, "saliency")
    assert ((values > 0) & (values < 0.8)).all()
    close(check(model, "saliency", batch_size=1), values, 1e-4)
    for control in ("ink", "constant"):
        close(check(model, control), torch.ones(4))


@pytest.mark.parametrize("trait", ["silent channel", "large unused weights"])
@torch.no_grad()
def test_the_first_random_network_is_not_saturated(trait):
    network = randomised(Plain(trait), torch.Generator().manual_seed(0), centred=False)
    assert network(IMAGES).min() > 1e-3


@torch.no_grad()
def test_a_batch_norm_standardises_what_the_random_weights_give_it():
    network = randomised(Plain("silent channel"), torch.Generator().manual_seed(0), centred=False)
    deviations = network.trunk[:4](IMAGES).std(dim=(0, 2, 3))
    assert ((deviations > 0.3) & (deviations < 3)).all()


def test_a_map_that_only_changes_its_sign_with_the_weights_fails():
    trained = Plain("silent channel")
    flipping = Scaled(lambda model, _: torch.tensor(1 if is_same(model, trained) else -1))
    close(check(trained, flipping), torch.ones(4))


def test_a_map_that_every_random_network_leaves_constant_gets_no_verdict():
    trained = Plain("silent channel")
    vanishing = Scaled(lambda model, _: torch.tensor(is_same(model, trained)))
    with pytest.raises(capsx.NotApplicable, match="nothing to compare"):
        check(trained, vanishing)


@pytest.mark.parametrize(("for_rival", "expected"), [(0.0, 0), (-1.0, 1), (0.5, 1)])
def test_a_blank_map_for_the_rival_passes_and_a_scaled_one_fails(for_rival, expected):
    explainer = Scaled(lambda _, targets: torch.where(targets == 0, 1, for_rival))
    values = check(Plain("silent channel"), explainer, "class-sensitivity")
    close(values, np.full(4, expected, dtype=np.float32))


def test_a_rivals_map_with_no_positive_part_is_compared_by_its_shape():
    class Against(Explainer):
        def attribute(self, model, batch):
            own = batch.images[:, 0]
            return torch.where(batch.targets[:, None, None] == 0, own, -own.mT)

    expected = [abs(np.corrcoef(one.flatten(), one.T.flatten())[0, 1]) for one in IMAGES[:, 0]]
    close(check(Plain("silent channel"), Against(), "class-sensitivity"), expected)
