"""Whole workflows give the CPU's results on a device."""

import copy

import pytest
import torch
from support.helpers import close

import capsx


def test_a_benchmark_equals_the_cpus(simulated, model, tmp_path, no_figures):
    grid = {
        "models": [model],
        "explainers": ["caps-cam", "vote-map"],
        "metrics": ["average-drop", "average-increase", "deletion"],
        "protocols": ["default", "paper"],
        "limit": 4,
    }
    found = capsx.benchmark(grid, tmp_path / "device", device="sim").rows
    assert simulated.waits and not simulated.float64
    expected = capsx.benchmark(grid, tmp_path / "cpu", device="cpu").rows
    assert len(expected) >= 12 and all(row["mean"] is not None for row in expected)
    means = [row["mean"] for row in expected]
    assert [row["mean"] for row in found] == pytest.approx(means, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("data_on_device", [False, True])
def test_a_ranking_equals_the_cpus(simulated, model, digits, data_on_device):
    images, labels = digits.batch(range(24))
    expected = capsx.rank(model, torch.utils.data.TensorDataset(images, labels))
    if data_on_device:
        images, labels = images.to(simulated.device), labels.to(simulated.device)
    on_device = copy.deepcopy(model).to(simulated.device)
    found = capsx.rank(on_device, torch.utils.data.TensorDataset(images, labels))
    assert not simulated.float64
    close(found.lengths, expected.lengths)
    close(found.ssim, expected.ssim, 1e-3)
    assert found.rank.tolist() == expected.rank.tolist()


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
def test_robustness_shortcuts_and_types_equal_the_cpus(simulated, model, digits):
    data = torch.utils.data.TensorDataset(*digits.batch(range(8)))
    options, stamp = {"duplicates": False, "routing": False}, torch.ones(1, 9, 9)
    expected = capsx.inspect(model, data, shortcut=stamp, **options)
    on_device = copy.deepcopy(model).to(simulated.device)
    found = capsx.inspect(on_device, data, shortcut=stamp.to(simulated.device), **options)
    assert not simulated.float64
    assert (found.robustness, found.shortcut) == (expected.robustness, expected.shortcut)
    close(found.capsule_types.pictures[0].maps, expected.capsule_types.pictures[0].maps, 1e-3)


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
def test_dimensions_equal_the_cpus(simulated, model, digits):
    data = digits.batch((digits.labels == 3).nonzero()[:8, 0].tolist())

    def first_row(model):
        found = capsx.inspect(model, data, analyses="dimensions:dimensions=1")
        return found.results["dimensions"].classes[0].pictures[0]

    expected, found = first_row(model), first_row(copy.deepcopy(model).to(simulated.device))
    assert not simulated.float64
    close(found.high, expected.high)
    close(found.decoded, expected.decoded, 1e-3)
