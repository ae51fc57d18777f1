"""Every registered plugin gives the CPU's results on a device, without float64 or needless waits."""

import copy

import pytest
import torch
from support.helpers import QUICK, close, noise, routers_of, shape_for, tiny_or

import capsx
from capsx.runner.execute.shared_passes import SharedPasses

ARCHITECTURES = capsx.available("architecture")
PAIRS = [(name, router) for name in ARCHITECTURES for router in routers_of(name)]
EXPLAINERS = [name for name in capsx.available("explainer") if name != "borrowed"]
#: What holds for every explainer that is not named below.
WAITS_A_BATCH = 5
#: These work on one image at a time. `anchors` also reads each round's scores to steer its search.
WAITS_AN_IMAGE = {"lime": 20, "anchors": 100}


def small(architecture="dr", router=None):
    options = tiny_or(architecture, channels=4, types=2)
    return capsx.build(architecture, shape_for(architecture), 4, router=router, seed=0, **options)


def moved(model, simulated):
    model = copy.deepcopy(model).to(simulated.device)
    simulated.reset()
    return model


def scores_and_gradients(model, images, labels):
    torch.manual_seed(0)  # for dropout
    trace = model.train().trace(images)
    model.loss(trace, images, labels, 0.5).backward()
    gradients = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
    with torch.no_grad():
        return trace.scores, torch.cat(gradients), model.eval()(images)


@pytest.mark.parametrize(("architecture", "router"), PAIRS)
def test_a_network_equals_the_cpus_and_never_waits(simulated, architecture, router):
    model = small(architecture, router)
    images, labels = noise(2, *model.input_shape), torch.arange(2)
    uploaded = images.to(simulated.device), labels.to(simulated.device)
    on_device = moved(model, simulated)
    found = scores_and_gradients(on_device, *uploaded)
    assert not simulated.waits and not simulated.float64
    for ours, expected in zip(found, scores_and_gradients(model, images, labels), strict=True):
        assert ours.device == simulated.device
        close(ours.cpu(), expected, 1e-3)


def test_borrowed_maps_equal_the_cpus(simulated, model, images):
    def results(model, images):
        lent = capsx.explain(model, images, "borrowed", 3)
        return lent.raw.cpu(), capsx.evaluate(model, images, lent, "class-sensitivity").cpu()

    found = results(moved(model, simulated), images.to(simulated.device))
    for ours, expected in zip(found, results(model, images), strict=True):
        close(ours, expected, 1e-3)


@pytest.mark.parametrize("name", EXPLAINERS)
def test_an_explainer_equals_the_cpus(simulated, model, images, name):
    options = QUICK.get(name, {})
    found = capsx.explain(moved(model, simulated), images[:2], name, **options)
    assert not simulated.float64
    expected = capsx.explain(model, images[:2], name, **options)
    assert torch.equal(found.targets.cpu(), expected.targets)
    close(found.raw.cpu(), expected.raw, 1e-3)


@pytest.mark.parametrize("name", [name for name in EXPLAINERS if name not in WAITS_AN_IMAGE])
def test_an_explainer_seldom_waits_in_a_batch(simulated, model, digits, name):
    model, (images, _) = moved(model, simulated), digits.batch(range(4))

    def waits(batches):
        simulated.reset()
        capsx.explain(model, images[: 2 * batches], name, batch_size=2, **QUICK.get(name, {}))
        return simulated.waits.copy()

    waits(1)  # whatever is done once for a model
    one, two = waits(1), waits(2)
    assert one.total() > 0
    assert (two - one).total() <= WAITS_A_BATCH, two - one


@pytest.mark.parametrize("name", WAITS_AN_IMAGE)
def test_an_explainer_of_single_images_seldom_waits(simulated, model, images, name):
    capsx.explain(moved(model, simulated), images[:1], name)
    assert 0 < simulated.waits.total() <= WAITS_AN_IMAGE[name], simulated.waits


@pytest.mark.parametrize("protocol", ["default", "paper", "ranked"])
@pytest.mark.parametrize("name", capsx.available("metric"))
def test_a_metric_equals_the_cpus(simulated, model, images, name, protocol):
    result = capsx.explain(model, images, "input-x-gradient")
    arguments = (images, result, name, protocol)
    masks = images[:, 0] > 0.5
    found = capsx.evaluate(moved(model, simulated), *arguments, masks=masks)
    assert not simulated.float64
    expected = capsx.evaluate(model, *arguments, masks=masks)
    torch.testing.assert_close(found.cpu(), expected, rtol=1e-3, atol=1e-4)


@torch.no_grad()
def test_sharing_a_pass_downloads_no_pixels(simulated, model, images):
    images, model = images.to(simulated.device), moved(model, simulated)
    passes, calls = SharedPasses(model), []
    model.register_forward_hook(lambda *_: calls.append(1))
    passes(model, images), passes(model, images.clone())
    assert len(calls) == 1
    assert simulated.downloaded_bytes == 2 * 16 * len(images)
