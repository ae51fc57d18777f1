"""A subclass that changes nothing gives its parent's results."""

import pytest
import torch
from support.helpers import QUICK, close, noise

import capsx
from capsx import registry
from capsx.runtime.seeding import seeded

IMAGES = noise(2, 1, 20, 20)
TINY = {"channels": 4, "types": 2}


@pytest.fixture(scope="module")
def tiny_model():
    return capsx.build("dr", (1, 20, 20), 3, seed=0, **TINY).eval()


def with_empty_subclass(kind, name):
    parent = registry.load(kind, name)
    return parent, type("Empty", (parent,), {})


def results_of(architecture, router, **options):
    routing = {"router": router} if router else {}
    images = noise(2, 1, *[20] * min(architecture.spatial_axes))
    with seeded(0):
        model = architecture(images.shape[1:], 3, **routing, **options).eval()
    return model(images), capsx.explain(model, images, "vote-map").raw


@pytest.mark.parametrize("name", registry.available("explainer"))
def test_an_explainer(tiny_model, name):
    own, inherited = (
        capsx.explain(tiny_model, IMAGES, each(**QUICK.get(name, {})), target=0).raw
        for each in with_empty_subclass("explainer", name)
    )
    assert torch.equal(own, inherited)


@pytest.mark.parametrize("name", registry.available("metric"))
def test_a_metric(tiny_model, name):
    result, masks = capsx.explain(tiny_model, IMAGES, "saliency"), IMAGES[:, 0] > 0.5
    own, inherited = (
        capsx.evaluate(tiny_model, IMAGES, result, each(), masks=masks)
        for each in with_empty_subclass("metric", name)
    )
    assert torch.equal(own, inherited)


@pytest.mark.parametrize("name", registry.available("router"))
def test_a_router(name):
    dr = registry.load("architecture", "dr")
    own, inherited = (
        results_of(dr, each, decoder=False, **TINY) for each in with_empty_subclass("router", name)
    )
    assert all(map(torch.equal, own, inherited))


@pytest.mark.parametrize("name", registry.available("architecture"))
def test_an_architecture(name):
    parent, empty = with_empty_subclass("architecture", name)
    router = None if name == "cnn" else registry.load("router", parent.default_router)
    options = parent.presets.get("tiny", TINY)
    own, inherited = (results_of(each, router, **options) for each in (parent, empty))
    assert all(map(torch.equal, own, inherited))


@pytest.mark.parametrize("name", ["integrated-gradients", "lime"])
def test_captum_gives_the_map_that_the_quicker_way_gives(tiny_model, name):
    parent, options = registry.load("explainer", name), QUICK.get(name, {})

    class ThroughCaptum(parent):
        def settings(self, batch):
            return super().settings(batch)

    found = capsx.explain(tiny_model, IMAGES, ThroughCaptum(**options)).raw
    close(found, capsx.explain(tiny_model, IMAGES, name, **options).raw, 1e-3)
