"""What a benchmark sends to the device."""

import copy

import pytest
import torch
from support.grids import values

import capsx
from capsx.core import ArrayDataset, Explainer
from capsx.runner.probes import PROBE_SIZE
from capsx.runner.versions import Versions

pytestmark = pytest.mark.usefixtures("no_figures")


def test_a_model_is_uploaded_once_though_a_plugin_spoils_it(simulated, model, digits, tmp_path):
    class Spoiling(Explainer):
        def attribute(self, model, batch):
            if len(batch.images) != PROBE_SIZE:
                model.weights.data.zero_()
            return batch.images[:, 0]

    images = digits.images[:34]
    data = ArrayDataset(images, model(images).argmax(1), digits.classes)
    grid = {"models": [model], "datasets": [data], "metrics": ["average-drop"], "batch_size": 32}
    capsx.register("explainer", "spoiling", Spoiling)
    copy.deepcopy(model).to(simulated.device)
    one_model = simulated.waits.total()

    simulated.reset()
    capsx.benchmark(grid, tmp_path / "device", explainers=["spoiling", "caps-cam"], device="sim")
    uploads = [
        n for line, n in simulated.waits.items() if line.startswith("upload runner/execute/worker")
    ]
    assert sum(uploads) == one_model > 0
    assert model.device == torch.device("cpu")

    capsx.benchmark(grid, tmp_path / "cpu", explainers=["caps-cam"], device="cpu")
    expected, found = values(tmp_path / "cpu"), values(tmp_path / "device")
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-2)


@pytest.mark.filterwarnings("error")
def test_a_model_has_one_key_on_any_device(simulated, model, tmp_path):
    versions = Versions(tmp_path)
    on_cpu = versions.of_model(model)
    assert versions.of_model(model.to(simulated.device)) == on_cpu
