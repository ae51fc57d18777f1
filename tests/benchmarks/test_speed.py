"""A ratio means something only if both sides compute the same thing, and the meters are right."""

import baselines
import large_table
import measuring
import pytest
import table
import torch
from support.helpers import close, noise

import capsx
from capsx import registry
from capsx.toolkit import DenseVotes


@pytest.mark.parametrize("routing", [baselines.textbook_routing, baselines.einsum_routing])
def test_the_baseline_networks_equal_dr(routing):
    model = capsx.build("dr", (1, 20, 20), 3, "paper", seed=0, channels=4, types=2).double()
    network, images, labels = (
        baselines.Network(model, routing),
        noise(2, 1, 20, 20).double(),
        torch.arange(2),
    )
    close(network(images), model(images), 1e-10)
    network.loss(images, labels).backward()
    model.loss(model.trace(images), images, labels, 0).backward()
    close(network.first.weight.grad, model.features[0].weight.grad, 1e-10)


@pytest.mark.parametrize("by_einsum", [False, True])
def test_the_baseline_em_equals_the_router(by_einsum):
    router, votes, activations = registry.create("router", "em"), noise(2, 3, 9, 4), noise(2, 9)
    router.setup(3, 4)
    routed = router(DenseVotes(votes, activations))
    poses, active = baselines.em_routing(votes, activations, router, by_einsum)
    close(poses, routed.poses)
    close(active, routed.activations)


def test_peak_memory_is_the_most_held_at_once():
    def work():
        kept = torch.empty(2**18)
        for _ in range(3):
            torch.empty(2**19)
        return kept

    assert measuring.peak_megabytes(work, torch.device("cpu")) == 3


def test_a_missed_target_is_marked():
    costs = {"capsx": 2.0, "baseline": 5.0}
    assert table.ratio(table.Row("", target=3), costs, "baseline") == ("2.5 × (≥ 3) missed", True)
    assert table.ratio(table.Row("", target=1.15, of_overhead=True), costs, "baseline") == (
        "0.40 × (≤ 1.15)",
        False,
    )


def test_a_large_row_must_meet_its_cost_and_its_lead():
    row = large_table.Row("", None, most_cost=1.1, least_lead=2.5, passes=10)
    times = {"forward": 2.0, "capsx": 20.0, "rival": 60.0}
    assert large_table.cells(row, times) == (
        ["1.00", "1.1", "3.00", "3.00 ×", "2.5 ×", "yes"],
        True,
    )
    assert not large_table.cells(row, times | {"rival": 40.0})[1]
    assert not large_table.cells(row, times | {"forward": 1.0})[1]


def test_work_that_is_timed_again_runs_its_trunk_again(monkeypatch):
    model, images = (
        capsx.build("backbone", (1, 32, 32), 2, "tiny", frozen=True),
        noise(2, 1, 32, 32),
    )
    passes, prepare = [], model.trunk._prepared
    monkeypatch.setattr(model.trunk, "_prepared", lambda x: passes.append(len(x)) or prepare(x))
    works = {"predict": lambda: capsx.predict(model, images)}
    measuring.median_seconds(works, torch.device("cpu"), rounds=2)
    assert passes == [2, 2, 2]
