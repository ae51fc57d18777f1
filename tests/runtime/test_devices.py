"""The built-ins on meta tensors, and the choice of a device."""

import pytest
import torch
from support.helpers import QUICK

import capsx
from capsx import registry
from capsx.core import Attribution, Batch, MetricBatch
from capsx.runtime.devices import choose_device

#: These read real values: to cut superpixels, or to decide when to stop.
NEED_VALUES = {"anchors", "lime"}
ARCHITECTURES = capsx.available("architecture")


def small(architecture="dr", router=None):
    return capsx.build(
        architecture, (1, 28, 28), 4, router=router, seed=0, channels=4, types=2
    ).eval()


def on_meta(kind, **more):
    """A meta tensor has no values, so mixing in a CPU tensor, or waiting for one, is an error."""
    images = torch.empty(2, 1, 28, 28, device="meta")
    batch = kind(
        images=images,
        targets=images.new_zeros(2, dtype=torch.long),
        scores=images.new_zeros(2, 4),
        baseline=images.new_zeros(1, 1, 1, 1),
        seed=0,
        batch_size=64,
        **more,
    )
    batch.generators = [torch.Generator(), torch.Generator()]
    return batch


def test_meta_tensors_do_catch_a_stray_tensor_and_a_sync():
    images = on_meta(Batch).images
    for mistake in (lambda: images * torch.ones(28), lambda: images.sum().item()):
        with pytest.raises((RuntimeError, NotImplementedError)):
            mistake()


@pytest.mark.parametrize("router", capsx.available("router"))
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_networks_on_meta(architecture, router):
    model, batch = small(architecture, router).to("meta").train(), on_meta(Batch)
    model.loss(model.trace(batch.images), batch.images, batch.targets, 0.5).backward()
    assert model.features[0].weight.grad.is_meta


@pytest.mark.parametrize("name", sorted(set(capsx.available("explainer")) - NEED_VALUES))
def test_explainers_on_meta(name):
    explainer = registry.create("explainer", name, **QUICK.get(name, {}))
    model, batch = small().to("meta"), on_meta(Batch)
    batch.trace = explainer.first_pass(model, batch.images.requires_grad_())
    found = explainer.attribute(model, batch)
    assert (found.raw if isinstance(found, Attribution) else found).is_meta


@pytest.mark.parametrize("name", capsx.available("metric"))
def test_metrics_on_meta(name):
    maps = torch.empty(2, 28, 28, device="meta")
    batch = on_meta(MetricBatch, maps=maps, raw=maps, masks=maps > 0, explain=lambda **_: batch)
    with torch.no_grad():
        found = registry.create("metric", name).measure(small().to("meta"), batch)
    assert (found if torch.is_tensor(found) else found.values).is_meta


@pytest.mark.parametrize(
    ("cuda", "mps", "chosen"), [(2, True, "cuda"), (0, True, "mps"), (0, False, "cpu")]
)
def test_auto_is_cuda_then_mps_then_the_cpu(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr("capsx.runtime.devices.why_unusable", lambda device: None)
    assert choose_device("auto").type == chosen
