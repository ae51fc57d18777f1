"""Tiny signals and tiny volumes go through every verb, in Python and through the commands."""

import json
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import capsx
from capsx.core import ArrayDataset, CapsxError, CapsxWarning
from capsx.plugins.analyses.evidence.suspicion import at_one_place
from capsx.plugins.analyses.robustness.corruptions import CORRUPTIONS_OF
from tests.support.helpers import noise, read_csv

pytestmark = pytest.mark.filterwarnings("ignore::capsx.core.CapsxWarning")

SIZES = {"signal": (48,), "volume": (8, 10, 12)}
TINY = {"channels": 4, "types": 2}
TRAINING = {"epochs": 8, "batch_size": 8, "lr": 1e-2}


def made_up(kind, count, seed):
    """Noise far outside [0, 1]. One class has a bump in its first half, and the other a dip."""
    generator, size = torch.Generator().manual_seed(seed), SIZES[kind]
    inputs = torch.randn(count, 1, *size, generator=generator) - 20
    labels = torch.arange(count) % 2
    for each, label in zip(inputs, labels, strict=True):
        starts = [int(torch.randint(side // 2 - 2, (), generator=generator)) for side in size]
        each[0, *(slice(start, start + 3) for start in starts)] += -8 if label else 8
    return ArrayDataset(inputs, labels, ["bump", "dip"])


@pytest.fixture(scope="module", params=SIZES)
def case(request, tmp_path_factory):
    kind, folder = request.param, tmp_path_factory.mktemp(request.param)
    training, test = made_up(kind, 40, seed=0), made_up(kind, 16, seed=1)
    model, file = capsx.build(kind, (1, *SIZES[kind]), 2, seed=0, **TINY), folder / "m.safetensors"
    with warnings.catch_warnings(action="ignore", category=CapsxWarning):
        capsx.train(model, training, out=file, **TRAINING)
    with torch.no_grad():
        scores = model(test.images)
    accuracy = float((scores.argmax(dim=1) == test.labels).float().mean())
    return SimpleNamespace(**locals())


def methods_of(folder):
    return (folder / "paper/methods.md").read_text()


def test_predict_explain_and_evaluate(case):
    assert case.accuracy > 0.85
    assert torch.allclose(capsx.predict(case.model, case.test).scores, case.scores, atol=1e-5)
    made = capsx.explain(case.model, case.test)
    assert made.maps.shape == (16, *SIZES[case.kind])
    guessed = capsx.explain(case.model, case.test, "random")
    gains = [
        capsx.evaluate(case.model, case.test, each, "relevance-gain") for each in (made, guessed)
    ]
    assert gains[0].mean() > gains[1].mean()


def test_inspect(case, tmp_path):
    found = capsx.inspect(case.model, case.test, tmp_path, format="svg")
    assert found.classification.accuracy.value == found.robustness.accuracy.value == case.accuracy
    assert {"routing", "capsule-types", "duplicates"} <= set(found.results)
    assert found.not_measured["viewpoint"] == f"it is for images, not for {case.kind}s"
    maps = capsx.explain(case.model, case.test).maps
    members = [m for each in found.evidence.classes for g in each.groups for m in g.members]
    assert len(members) == 16
    for member in members:
        assert maps[member.index][member.position] == pytest.approx(1, abs=1e-4)
    assert f"We scored 16 {case.kind}s" in methods_of(tmp_path)
    assert "pixel" not in methods_of(tmp_path)


def test_rank_similar_and_compare(case, tmp_path):
    pair = (case.test.images, case.test.labels)
    study = capsx.rank(case.model, pair, tmp_path / "rank", morph_between=[0, 1])
    assert np.allclose(study.lengths, case.scores, atol=1e-5)
    assert torch.equal(study.morph.frames[0], case.test.images[study.typical(0)])

    found = capsx.similar(case.model, case.training.images[3:4], case.training, count=2)
    assert found.indices[0, 0] == 3 and found.same_picture[0].tolist() == [True, False]
    found.save(tmp_path / "similar")
    with pytest.raises(CapsxError, match="invert"):
        capsx.similar(case.model, case.test.images, case.training, invert=True)

    same = capsx.compare(case.file, case.model, pair, tmp_path / "compare")
    assert same.accuracy.difference == 0 and same.images == 16


def test_benchmark_with_folds(case, tmp_path):
    results = capsx.benchmark(
        out=tmp_path,
        datasets=[case.training],
        folds=2,
        train=TRAINING,
        explainers=["vote-map", *["vote-map:domain=frequency"] * (case.kind == "signal")],
        metrics=["relevance-gain"],
        limit=12,
        device="cpu",
    )
    assert {model["model"] for model in results.models} == {case.kind}
    statuses = {cell.explainer.label: cell.status for cell in results.cells}
    assert statuses.pop("vote-map:domain=frequency", "n/a") == "n/a"
    assert set(statuses.values()) == {"ok"}
    assert {"centre", "ink", "random", "borrowed"} < set(statuses)
    assert f"1-channel {case.kind}s" in methods_of(tmp_path)
    assert "pretrained" not in (tmp_path / "report.html").read_text()


def test_a_bare_grid_trains_what_fits_each_data_set(tmp_path):
    def planned(**keys):
        grid = {"explainers": "none", **keys}
        return capsx.benchmark(grid, tmp_path, dry_run=True).manifest.subjects

    on_images = [each.architecture for each in planned()]
    assert "dr" in on_images and not set(SIZES) & set(on_images)
    signals = made_up("signal", 20, seed=0)
    assert [each.architecture for each in planned(datasets=["digits", signals])] == [
        *on_images,
        "signal",
    ]
    named = planned(datasets=[signals], architectures=["dr", "signal"])
    assert [bool(each.trouble) for each in named] == [True, False]


@pytest.mark.parametrize("shape", [(2, 50), (1, 6, 7, 8)])
def test_corruptions_do_not_depend_on_the_unit(shape):
    values = noise(*shape).numpy()
    for corruption in CORRUPTIONS_OF[len(shape) - 1].values():
        plain, scaled = (
            corruption(each, corruption.strengths[-1], np.random.default_rng(0))
            for each in (values, 300 * values - 100)
        )
        assert not np.allclose(plain, values)
        assert np.allclose(300 * plain - 100, scaled, atol=1e-2)


def test_evidence_at_the_start_of_every_signal_is_no_shortcut():
    assert at_one_place([np.full((20, 1), 0.02)]) == [False]
    assert at_one_place([np.full((20, 3), 0.02)]) == [True]


def test_commands(case, cli, tmp_path, no_figures):
    arrays = {"train": case.training, "test": case.test}
    np.savez(
        tmp_path / "data.npz",
        **{f"x_{split}": data.images.numpy() for split, data in arrays.items()},
        **{f"y_{split}": data.labels.numpy() for split, data in arrays.items()},
    )
    model = tmp_path / "m.safetensors"

    def run(command, *arguments, out=None):
        data = ["--dataset", f"{tmp_path / 'data.npz'}:spatial_axes={len(SIZES[case.kind])}"]
        result = cli(command, *arguments, *data, "--out", out or tmp_path / command)
        assert not result.status, result

    run("train", "--architecture", f"{case.kind}:channels=4,types=2", "--epochs", 2, out=model)
    run("predict", model, out=tmp_path / "predicted.csv")
    run("explain", model, "--index", 0)
    run("inspect", model, "--analysis", "classification")
    run("rank", model)
    run("similar", model, "--index", 0)
    if case.kind == "signal":
        np.save(tmp_path / "one.npy", case.training.images[5, 0].numpy())
        run("similar", model, f"{tmp_path / 'one.npy'}:window=48", out=tmp_path / "of-file")
        assert read_csv(tmp_path / "of-file/similar.csv")[0]["neighbour_index"] == "5"
    run("compare", model, model)
    run("benchmark", "--model", model, "--explainer", "none")
    rows = read_csv(tmp_path / "rank/ranking.csv")
    right = np.mean([float(row["length"]) > float(row["rival_length"]) for row in rows])
    inspected = json.loads((tmp_path / "inspect/inspect.json").read_text())
    assert len(rows) == len(read_csv(tmp_path / "predicted.csv")) == 16
    assert inspected["classification"]["accuracy"]["value"] == pytest.approx(right)
    assert float(read_csv(tmp_path / "benchmark/models.csv")[0]["accuracy"]) == pytest.approx(right)
