"""Benchmarks in which an image has several labels, or a grade."""

import json

import numpy as np
import pytest
import torch
from sklearn import metrics
from support.grids import TINY
from support.helpers import noise, read_csv
from torch import nn

import capsx
from capsx.core import ArrayDataset
from capsx.runner.results import Results
from capsx.runner.results.store import Store

NAMES = ["left", "middle", "right"]
CELLS = {"explainers": ["saliency"], "metrics": ["deletion"], "analyses": "none", "limit": 100}


class Thirds(nn.Module):
    """A class's logit is the brightness of its third of the image."""

    def __init__(self, order=(0, 1, 2)):
        super().__init__()
        self.head = nn.Linear(3, 3)
        self.head.weight.data = 10 * torch.eye(3)[list(order)]
        self.head.bias.data.fill_(-5)

    def forward(self, x):
        return self.head(x.view(len(x), 18, 3, 6).mean(dim=(1, 3)))


def images_of(levels):
    spread = levels.repeat_interleave(6, dim=1)[:, None, None].expand(-1, 1, 18, 18)
    return 0.8 * spread + 0.2 * noise(len(levels), 1, 18, 18)


def several_labels():
    levels = noise(60, 3)
    labels = (levels + 0.4 * noise(60, 3).flip(0) > 0.7).long()
    labels[::5, 1], labels[7] = -1, -1
    return ArrayDataset(images_of(levels), labels, NAMES)


def model_of(data, thresholds, order=(0, 1, 2)):
    options = {"classes": [NAMES[index] for index in order], "task": "multilabel"}
    by_name = dict(zip(NAMES, thresholds, strict=True))
    example = data.batch([0, 1])[0]
    return capsx.wrap(Thirds(order), example, thresholds=by_name, verbose=False, **options)


def mean_over_classes(figure, labels, values):
    columns = zip(labels.T, values.T, strict=True)
    return np.mean([figure(truth[truth >= 0], each[truth >= 0]) for truth, each in columns])


THRESHOLDS = {"plain": (0.5, 0.5, 0.5), "turned": (0.2, 0.8, 0.6)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = several_labels()
    models = {
        "plain": model_of(data, THRESHOLDS["plain"]),
        "turned": model_of(data, THRESHOLDS["turned"], order=(2, 0, 1)),
    }
    results = capsx.benchmark(CELLS, tmp_path_factory.mktemp("run"), models=models, datasets=[data])
    scores = models["plain"](data.batch(range(60))[0]).numpy()
    predicted = {name: scores >= np.float32(each) for name, each in THRESHOLDS.items()}
    return results, data.labels.numpy(), scores, predicted


def pairs_in(cell):
    return {
        (int(i), cell.subject.classes[j]) for i, j in zip(cell.indices, cell.labels, strict=True)
    }


def pairs_of(flags):
    return {(int(image), NAMES[label]) for image, label in np.argwhere(flags)}


def test_each_rightly_predicted_class_has_a_map_and_each_image_is_one_unit(run):
    results, labels, _, predicted = run
    assert not results.failed
    for cell in results.cells:
        found = predicted[cell.subject.model] & (labels == 1)
        assert pairs_in(cell) == pairs_of(found)
        assert cell.units == cell.images == found.any(axis=1).sum() < len(cell.values)


def test_a_map_is_of_its_own_class(run):
    results = run[0]
    for subject in results.manifest.subjects:
        maps = results.maps(subject, results.manifest.explainer_named("saliency"))
        thirds = maps["raw"].sum(dim=1).argmax(dim=1) // 6
        assert [NAMES[n] for n in thirds] == [subject.classes[n] for n in maps["targets"]]


def test_models_share_maps_by_image_and_name_of_class(run):
    results, labels, _, predicted = run
    shared = pairs_of(predicted["plain"] & predicted["turned"] & (labels == 1))
    assert all(pairs_in(cell) == shared for cell in results.shared_images().cells)


def test_the_models_figures_equal_scikit_learns_from_the_folder_alone(run):
    results, labels, scores, predicted = run
    store = Store(results.out)
    reread = Results(store, store.read_manifest())
    for row in reread.models:
        own = predicted[row["model"]]
        expected = {
            "auc": (metrics.roc_auc_score, scores),
            "mean_average_precision": (metrics.average_precision_score, scores),
            "mean_sensitivity": (metrics.recall_score, own),
            "balanced_accuracy": (metrics.balanced_accuracy_score, own),
        }
        for name, (figure, values) in expected.items():
            assert row[name] == pytest.approx(mean_over_classes(figure, labels, values))
    (pair,) = reread.comparisons
    first, second = (row["balanced_accuracy"] for row in reread.models)
    assert pair.differences.balanced_accuracy.difference == pytest.approx(first - second)
    for row in read_csv(results.out / "class_figures.csv"):
        threshold = THRESHOLDS[row["model"]][NAMES.index(row["class"])]
        assert float(row["thresholds"]) == pytest.approx(threshold)


def test_the_predictions_tell_an_unknown_label_from_an_absent_one(run):
    results, _, _, predicted = run
    rows = [row for row in read_csv(results.out / "predictions.csv") if row["model"] == "plain"]
    named = [" + ".join(np.array(NAMES)[flags]) or "none" for flags in predicted["plain"]]
    assert [row["predicted"] for row in rows] == named
    assert (rows[5]["unknown"], rows[6]["unknown"]) == ("middle", "")
    assert (rows[7]["label"], rows[7]["correct"]) == ("", "")


def test_other_thresholds_do_not_reuse_stored_answers(tmp_path):
    data = several_labels()
    grid = {"explainers": "none", "analyses": "none", "datasets": [data]}
    runs = [capsx.benchmark(grid, tmp_path, models=[model_of(data, [t] * 3)]) for t in (0.5, 0.9)]
    assert runs[0].models[0]["accuracy"] > runs[1].models[0]["accuracy"]


def test_each_fold_decides_by_its_own_thresholds(tmp_path):
    data = several_labels()
    grid = {"architectures": [TINY], "routers": ["dynamic", "uniform"], "explainers": "none"}
    results = capsx.benchmark(
        grid, tmp_path, datasets=[data], folds=2, analyses="none", train={"epochs": 1}
    )
    for subject in results.manifest.subjects:
        found = results.classified(subject)
        own = [capsx.load(tmp_path / fold.checkpoint).task.thresholds for fold in subject.folds]
        assert not torch.equal(*own)
        expected = found.scores >= np.stack([own[fold - 1] for fold in found.folds])
        balanced = mean_over_classes(metrics.balanced_accuracy_score, found.labels, expected)
        assert results.figures(subject).balanced_accuracy.value == pytest.approx(balanced)
        assert subject.balanced_accuracy == pytest.approx(balanced)
    dynamic, uniform = (one.balanced_accuracy for one in results.manifest.subjects)
    lead = results.routers[0].against_uniform.balanced_accuracy.value
    assert lead == pytest.approx(dynamic - uniform)


def test_grades_get_kappa_in_their_order_and_plain_classes_record_no_task(tmp_path):
    levels = noise(60, 3)
    images, labels = images_of(levels), (levels + noise(60, 3).flip(0)).argmax(dim=1)
    model = capsx.wrap(Thirds(), images, classes=NAMES, verbose=False)
    grid = {"explainers": "none", "analyses": "none", "models": [model]}
    plain = capsx.benchmark(grid, tmp_path, datasets=[ArrayDataset(images, labels, NAMES)])
    assert "kappa" not in plain.models[0]
    assert "stored_task" not in json.loads((tmp_path / "run.json").read_text())["subjects"][0]

    task, grades = capsx.core.Ordinal(("middle", "left", "right")), np.array([1, 0, 2])
    data = ArrayDataset(images, labels, NAMES, task=task)
    (row,) = capsx.benchmark(grid, tmp_path, datasets=[data]).models
    graded = grades[labels.numpy()], grades[model(images).argmax(dim=1).numpy()]
    assert row["kappa"] == pytest.approx(metrics.cohen_kappa_score(*graded, weights="quadratic"))
    assert row["mean_absolute_error"] == pytest.approx(metrics.mean_absolute_error(*graded))
