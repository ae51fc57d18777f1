"""Features are kept on the CPU, where hashing an image makes no device wait."""

import pytest
from support.device_cases import data_for, small

import capsx

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


def test_a_head_trains_on_stored_features_as_on_the_cpu(simulated):
    def losses(device):
        model = small("backbone").to(device)
        rows = capsx.train(model, data_for(model), 2, batch_size=4, lr=1e-4, precision="float32")
        return [row["loss"] for row in rows]

    assert losses(simulated.device) == pytest.approx(losses("cpu"), rel=1e-3)
    assert not simulated.float64
