"""The built-ins pass the checks that plugin authors run, and faulty plugins do not."""

import pytest
import torch
from support.helpers import QUICK, tiny_or

import capsx
from capsx import registry, testing
from capsx.core import ArrayDataset, Explainer, Metric, Routed, Router
from capsx.toolkit import squash


@pytest.mark.parametrize("name", capsx.available("architecture"))
def test_architectures(name):
    testing.check_architecture(name, **tiny_or(name, channels=6, types=2))


@pytest.mark.parametrize("name", capsx.available("router"))
def test_routers(name):
    testing.check_router(name)


@pytest.mark.parametrize("name", capsx.available("explainer"))
def test_explainers(name):
    testing.check_explainer(name, **QUICK.get(name, {}))


@pytest.mark.parametrize("name", capsx.available("metric"))
def test_metrics(name):
    testing.check_metric(name)


@pytest.mark.parametrize("name", ["digits", "planted", "pairs"])
def test_data_sets(name):
    testing.check_dataset(name)


@pytest.mark.realdata
@pytest.mark.parametrize("name", ["mnist", "emnist-letters", "cifar10", "mstar"])
def test_public_data_sets(name, data_root):
    testing.check_dataset(name, data_root)


def leaves_a_hook(self, model, batch):
    model.register_forward_hook(lambda *_: None)
    return batch.images[:, 0]


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        (
            lambda self, model, batch: batch.images[:, 0] - batch.images[:, 0].mean(dim=0),
            "its batch",
        ),
        (lambda self, model, batch: torch.rand_like(batch.images[:, 0]), "batch.generators"),
        (lambda self, model, batch: batch.images, "shape"),
        (
            lambda self, model, batch: batch.images[:, 0] / batch.images[:, 0].amax((1, 2), True),
            "NaN",
        ),
        (leaves_a_hook, "no hook"),
    ],
)
def test_faulty_explainers(attribute, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_explainer(type("Faulty", (Explainer,), {"attribute": attribute}))


def test_faults_of_the_other_kinds():
    class Share(Metric):
        def measure(self, model, batch):
            return batch.maps[:, 0].sum(dim=1) / batch.maps.sum(dim=(1, 2))

    class Shared(Router):
        def forward(self, votes):
            couplings = votes.normalise(
                1e3 * votes.dense().sum(dim=3).mean(dim=0, keepdim=True) + votes.zero_logits()
            )
            poses = squash(votes.weighted_sum(couplings))
            return Routed(poses, poses.norm(dim=-1), couplings)

    class Copied(registry.load("architecture", "dr")):
        def trace(self, images, frozen=False):
            trace = super().trace(images, frozen)
            trace.layers["primary"] = trace.layers["primary"].clone()
            return trace

    class Bright(ArrayDataset):
        def __init__(self, root, split):
            super().__init__(torch.full((2, 1, 4, 4), 255.0), torch.arange(2), "ab")

    for check, plugin, message in [
        (testing.check_metric, Share, "NaN"),
        (testing.check_router, Shared, "depend on its batch"),
        (testing.check_architecture, Copied, "very tensor"),
        (testing.check_dataset, Bright, r"in \[0, 1\]"),
        (testing.check_explainer, Share, "not a subclass"),
    ]:
        with pytest.raises(AssertionError, match=message):
            check(plugin)
