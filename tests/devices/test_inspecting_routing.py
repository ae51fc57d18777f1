"""The routing sections of an inspection give the CPU's results on a device."""

import copy

import pytest

import capsx


def test_the_routing_sections_equal_the_cpus(simulated, model, tmp_path):
    data = capsx.dataset("digits", split="test", limit=30)

    def figures(model, out=None):
        found = capsx.inspect(model, data, out, duplicates=False, viewpoint_images=10)
        return (
            found.routing[0].tree_score,
            found.routing[0].dynamics,
            found.ablation.without_routing.value,
            found.viewpoint.mean_correlation,
            found.reconstructions.mean_error,
        )

    found = figures(copy.deepcopy(model).to(simulated.device), tmp_path)
    assert not simulated.float64
    assert found == pytest.approx(figures(model), rel=1e-3, abs=1e-5)
