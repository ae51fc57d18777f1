"""The shared loop's waits, and its checks for NaN, which are deferred on a device."""

import pytest
import torch
from support.helpers import noise

import capsx
from capsx.core import CapsxError, Explainer, PluginError


class Divided(Explainer):
    def __init__(self, divisor):
        self.divisor = divisor

    def attribute(self, model, batch):
        return batch.images[:, 0] / self.divisor


def small(device):
    return capsx.build("dr", (1, 28, 28), 4, seed=0, channels=4, types=2).to(device)


def test_the_loop_waits_for_images_targets_and_results_only(simulated):
    model, images = small(simulated.device), noise(2, 1, 28, 28)
    simulated.reset()
    found = capsx.explain(model, images, Divided(1), [3, 1])
    assert simulated.waits.total() == 3, simulated.waits
    assert torch.equal(found.raw, images[:, 0])
    assert found.targets.dtype == torch.long and found.targets.tolist() == [3, 1]


@pytest.mark.parametrize("images_on_device", [False, True])
def test_nan_is_blamed_on_the_model_first_and_else_on_the_plugin(simulated, images_on_device):
    model = small(simulated.device)
    images = noise(2, 1, 28, 28).to(simulated.device if images_on_device else "cpu")
    with pytest.raises(PluginError, match="maps with NaN"):
        capsx.explain(model, images, Divided(0))
    with torch.no_grad():
        model.weights.fill_(torch.nan)
    for divisor in (1, 0, "raises a TypeError"):
        with pytest.raises(CapsxError, match="scores are NaN"):
            capsx.explain(model, images, Divided(divisor))
