import numpy as np
import pytest
import torch

import capsx


@pytest.mark.parametrize("huge", [10**30, 10**400], ids=["31 digits", "401 digits"])
def test_giant_seeds_and_batch_sizes_are_refused(model, images, digits, tmp_path, huge):
    calls = [
        lambda: capsx.build("dr", (1, 28, 28), 10, seed=huge),
        lambda: capsx.dataset("digits", limit=5, seed=huge),
        lambda: capsx.rank(model, digits, seed=huge),
        lambda: capsx.explain(model, images, seed=huge),
        lambda: capsx.explain(model, images, batch_size=huge),
        lambda: capsx.benchmark(out=tmp_path, batch_size=huge),
        lambda: capsx.benchmark(out=tmp_path, seeds=range(huge)),
    ]
    for call in calls:
        with pytest.raises(capsx.CapsxError, match="seed|batch_size"):
            call()


@pytest.mark.parametrize("flag", ["--seed", "--seeds"])
def test_a_giant_seed_on_the_command_line(refused, tmp_path, flag):
    assert "seed" in refused("train", flag, 10**30, "--out", tmp_path / "m")


def test_a_large_batch_size_allocates_no_more_than_the_work_needs(model, images):
    large = capsx.explain(model, images[0], "occlusion", stride=7, batch_size=2**20)
    torch.testing.assert_close(
        large.raw, capsx.explain(model, images[0], "occlusion", stride=7).raw
    )


@pytest.mark.parametrize("column", [np.array, torch.tensor, list])
def test_a_column_of_targets(model, images, column):
    assert capsx.explain(model, images, target=column([[1], [2], [0]])).targets.tolist() == [
        1,
        2,
        0,
    ]
