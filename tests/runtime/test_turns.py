"""Calls from several threads each give what they would alone."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.foreign import IMAGES, make
from support.helpers import QUICK

import capsx
from capsx.core import Metric
from capsx.runtime.torch_internals import count_hooks

METHODS = ["lime", "layer-grad-cam", "guided-backprop", "vote-map", "caps-cam"]


@pytest.mark.parametrize("wrapped", [False, True])
def test_threads_get_the_maps_that_they_would_alone(model, images, wrapped):
    if wrapped:
        model, images = capsx.wrap(make("Base"), IMAGES, verbose=False), IMAGES[:2]
    else:
        model.features.append(torch.nn.Dropout(0.5))
    model.train().requires_grad_(False)

    def explain(method):
        return capsx.explain(model, images, method, **QUICK.get(method, {})).raw

    alone, generator = list(map(explain, METHODS)), torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(explain, METHODS * 3))
    assert all(map(torch.equal, together, alone * 3))
    assert all(module.training for module in model.modules()) and count_hooks(model) == 0
    assert not any(parameter.requires_grad for parameter in model.parameters())
    assert torch.equal(torch.get_rng_state(), generator)


def test_a_metric_may_run_the_explainer_from_its_own_threads(model, images):
    class Threaded(Metric):
        def measure(self, model, batch):
            pool = ThreadPoolExecutor(2)
            calls = [pool.submit(batch.only(row).explain) for row in range(len(batch.images))]
            pool.shutdown(wait=False)
            return torch.cat([call.result(timeout=60).raw for call in calls]).amax(dim=(1, 2))

    result = capsx.explain(model, images, "saliency")
    found = capsx.evaluate(model, images, result, Threaded())
    torch.testing.assert_close(found, result.raw.amax(dim=(1, 2)))
