"""A benchmark's models as classifiers: AUC, predictions, pairs, given folds, and no labels."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from sklearn.metrics import roc_auc_score
from support.helpers import read_csv

import capsx
from capsx.core import ArrayDataset, CapsxError, Section
from capsx.runner.execute.classification import ModelPredictions
from capsx.runner.execute.selection import choose_images
from capsx.runner.plan.grid import Grid
from capsx.runner.results.records import Record

pytestmark = [
    pytest.mark.filterwarnings("ignore::capsx.CapsxWarning"),
    pytest.mark.usefixtures("no_figures"),
]
NETWORK = "dr:channels=4,types=2,primary_dim=4,class_dim=4,decoder=false"
CELLS = {"explainers": ["auto"], "metrics": ["density"], "analyses": "none"}
LISTS = ["dr-dynamic.folds", "dr-uniform.folds"]


def write_scans(root, seed, count):
    """Noise, with a slightly brighter half that gives the class."""
    random = np.random.default_rng(seed)
    for label, name in enumerate(["left", "right"]):
        (root / name).mkdir(parents=True)
        for index in range(count):
            pixels = random.integers(0, 200, (20, 20), dtype=np.uint8)
            pixels[:, 10 * label :][:, :10] += np.uint8(50 * (index % 4 > 0))
            Image.fromarray(pixels).save(root / name / f"{index}.png")
    return root


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The grid and the results of two networks in two folds."""
    root = tmp_path_factory.mktemp("study")
    grid = {
        "datasets": [str(write_scans(root / "scans", seed=0, count=12))],
        "architectures": [NETWORK],
        "routers": ["dynamic", "uniform"],
        "folds": 2,
        "explainers": "none",
        "analyses": "none",
        "train": {"epochs": 3, "lr": 0.01, "batch_size": 4},
    }
    return grid, capsx.benchmark(grid, root / "run")


def predictions_of(out, model):
    rows = [row for row in read_csv(out / "predictions.csv") if row["model"] == model]
    return rows, np.array([[float(r["score_left"]), float(r["score_right"])] for r in rows])


def test_predictions_are_those_of_the_fold_that_held_each_image_out(study):
    grid, results = study
    data, subject = capsx.dataset(grid["datasets"][0]), results.manifest.subjects[0]
    rows, scores = predictions_of(results.out, subject.model)
    assert [row["path"] for row in rows] == [str(data.path(index)) for index in range(24)]
    for fold in subject.folds:
        model = capsx.load(results.out / fold.checkpoint)
        own = [int(row["index"]) for row in rows if int(row["fold"]) == fold.fold]
        assert own == model.history["fold"]["held_out"]
        assert scores[own] == pytest.approx(model(data.batch(own)[0]).detach().numpy(), abs=1e-5)
    row = results.models[0]
    auc = roc_auc_score(data.labels, scores[:, 1] / scores.sum(axis=1))
    assert row["auc"] == pytest.approx(auc) and row["auc_low"] < auc <= row["auc_high"]


def test_two_models_are_compared_by_mcnemars_test(study):
    _, results = study
    first, second = (
        np.array([row["correct"] == "True" for row in predictions_of(results.out, one.model)[0]])
        for one in results.manifest.subjects
    )
    wins, losses = int((first & ~second).sum()), int((second & ~first).sum())
    (row,) = (r for r in read_csv(results.out / "comparisons.csv") if r["figure"] == "accuracy")
    assert float(row["difference"]) == pytest.approx((wins - losses) / 24)
    expected = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1
    assert float(row["p_value"]) == pytest.approx(expected)


def test_a_short_path_names_the_folds_also_after_a_move(study, tmp_path, cli):
    grid, results = study
    out = shutil.copytree(results.out, tmp_path / "moved")
    assert sorted(file.name for file in out.glob("*.folds")) == LISTS
    assert str(out / LISTS[0]) in cli("report", out).out
    found = capsx.inspect(out / LISTS[0], grid["datasets"][0], analyses=["classification"])
    assert found.classification.auc.value == pytest.approx(results.models[0]["auc"])
    with pytest.raises(CapsxError, match="Keep it in its run folder"):
        capsx.load(shutil.copy(out / LISTS[0], tmp_path))


def test_an_older_folder_gains_scores_and_fold_records_with_no_training(study, tmp_path):
    grid, results = study
    out = shutil.copytree(results.out, tmp_path / "old")
    for file in out.glob("tasks/*"):
        record = Record.from_bytes(file.read_bytes())
        if "group_ids" in record.tensors:  # answers without scores had another name
            file.unlink()
        elif record.tensors.pop("scores", None) is not None:
            file.write_bytes(record.to_bytes())
    for file in list(out.glob("models/*")):
        model = capsx.load(file)
        del model.history["fold"]
        capsx.save(model, file)
    assert capsx.write_report(out).models[0]["auc"] is None
    assert capsx.benchmark(grid, out).models == results.models
    assert len(capsx.load(out / LISTS[0]).folds) == 2


def test_given_folds_score_their_own_images_out_of_fold(study, tmp_path):
    grid, results = study
    capsx.benchmark(CELLS, tmp_path, models=[results.out / LISTS[0]], datasets=grid["datasets"])
    _, expected = predictions_of(results.out, results.manifest.subjects[0].model)
    assert predictions_of(tmp_path, "dr-dynamic")[1] == pytest.approx(expected, abs=1e-5)


def test_with_no_labels_every_image_is_scored_for_the_class_of_the_folds_mean(study, tmp_path):
    _, trained = study
    scans, out = write_scans(tmp_path / "outside", seed=1, count=5), tmp_path / "run"
    data = capsx.dataset(scans, labelled=False)
    models = [trained.out / name for name in LISTS]
    results = capsx.benchmark(CELLS, out, models=models, datasets=[data])
    assert not results.failed and not results.comparisons
    images, _ = data.batch(range(10))
    mean = torch.stack([fold(images) for fold in capsx.load(models[0]).folds]).mean(dim=0)
    rows, scores = predictions_of(out, "dr-dynamic")
    assert scores == pytest.approx(mean.detach().numpy(), abs=1e-5)
    assert {(row["label"], row["correct"]) for row in rows} == {("", "")}
    cell = results.cells[0]
    assert sorted(cell.indices) == list(range(10))
    assert cell.labels.tolist() == mean.argmax(dim=1)[cell.indices].tolist()
    assert results.models[0]["accuracy"] is None and results.models[0]["auc"] is None
    assert "classifies correctly" not in (out / "table.tex").read_text()
    assert "auto (vote-map)" in (out / "table.tex").read_text()
    with pytest.raises(CapsxError, match="has no labels, so no model can be trained"):
        capsx.benchmark(CELLS, tmp_path / "other", architectures=[NETWORK], datasets=[data])


def test_a_class_that_is_often_mistaken_gets_its_even_share():
    indices, labels = torch.arange(200), torch.arange(200) // 100
    found = ModelPredictions(indices, indices, labels, labels, indices < 120, class_count=2)
    right, _ = choose_images(found, Grid(limit=20))
    assert labels[right].bincount().tolist() == [10, 10]
    assert choose_images(found, Grid(limit=60))[0][:20].equal(right)


def test_a_rebuilt_report_keeps_its_sections_and_says_why_the_limit_is_not_met(
    model, images, tmp_path
):
    labels = model(images).argmax(dim=1)
    labels[0] = (labels[0] + 1) % 10
    data, count = ArrayDataset(images, labels, model.classes), len(images)
    keys = {"models": [model], "datasets": [data], "limit": count, "include_seen": True}
    capsx.benchmark(CELLS, tmp_path, sections=[Section("Mine", "<p>kept</p>")], **keys)
    capsx.write_report(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<p>kept</p>" in page and f"only the {count - 1} of {count} that" in page
