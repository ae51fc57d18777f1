"""Features are kept on the CPU, where hashing an image makes no device wait."""

import copy

import pytest
from support.device_cases import data_for, small
from support.helpers import close

import capsx
from capsx.api.passes import class_scores
from capsx.runtime import feature_store

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


def test_a_device_neither_downloads_pixels_nor_uses_the_cpus_features(simulated, monkeypatch):
    # The simulation watches every kernel, which alone would switch the store off.
    monkeypatch.setattr("capsx.runtime.unobserved.are_all_passes_watched", lambda: False)
    model = small("backbone")
    images = data_for(model).images
    feature_store.forget_features()
    expected = class_scores(model, images)
    assert feature_store._unaltered.bytes
    for features, _ in feature_store._unaltered._entries.values():
        features.zero_()

    on_device = copy.deepcopy(model).to(simulated.device)
    simulated.reset()
    found = class_scores(on_device, images)
    feature_store.forget_features()
    assert simulated.downloaded_bytes == found.nbytes
    close(found, expected)


def test_a_head_trains_on_stored_features_as_on_the_cpu(simulated):
    def losses(device):
        model = small("backbone").to(device)
        rows = capsx.train(model, data_for(model), 2, batch_size=4, lr=1e-4, precision="float32")
        return [row["loss"] for row in rows]

    assert losses(simulated.device) == pytest.approx(losses("cpu"), rel=1e-3)
    assert not simulated.float64
