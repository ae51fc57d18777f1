"""`predict`, `compare` and the classification page, with several labels and with grades."""

import csv
import json
import re

import numpy as np
import pytest
import torch
from sklearn import metrics
from support.analysis_runs import measured, text_of

import capsx
from capsx.api.fold_models import FoldModels
from capsx.core import Architecture, ArrayDataset, Trace
from capsx.core.tasks.multilabel import Multilabel
from capsx.core.tasks.single_label import Ordinal
from capsx.plugins.analyses.classification import ClassificationAnalysis
from capsx.study.inspection.result import as_json

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
CLASSES = ["sea", "sunset", "trees"]


class Reader(Architecture):
    """Its scores are the first pixels of one row, taken in its own order of the classes."""

    def __init__(self, task, order=(0, 1, 2), row=0, classes=CLASSES):
        super().__init__((1, 8, 8), len(order))
        self.classes, self.task = [classes[index] for index in order], task
        self.order, self.row = list(order), row

    def trace(self, images, frozen=False):
        return Trace(images[:, 0, self.row, self.order])


def at(*thresholds):
    return Multilabel(torch.tensor(thresholds))


@pytest.fixture
def scenes():
    generator = torch.Generator().manual_seed(0)
    labels = (torch.rand(60, 3, generator=generator) < 0.4).long()
    images = 0.7 * torch.rand(60, 1, 8, 8, generator=generator)
    images[:, 0, :2, :3] += labels[:, None] * torch.tensor([0.3, 0.1])[:, None]
    labels[0], labels[1:9, 1] = -1, -1
    return ArrayDataset(images, labels, CLASSES)


@pytest.fixture
def graded(scenes):
    labels = scenes.images[:, 0, :2, :3].sum(dim=1).argmax(dim=1)
    return ArrayDataset(scenes.images, labels, CLASSES, Ordinal(("trees", "sea", "sunset")))


def test_predictions_have_columns_for_each_class_and_may_be_written_again(scenes, tmp_path):
    found = capsx.predict(Reader(at(0.4, 0.5, 0.6)), scenes)
    expected = scenes.images[:, 0, 0, :3] >= torch.tensor([0.4, 0.5, 0.6])
    assert torch.equal(found.predicted, expected.long())
    found.save(tmp_path / "out.csv")
    rows = list(csv.DictReader(found.save(tmp_path / "out.csv").read_text().splitlines()))
    for row, given, labels in zip(rows, expected.tolist(), scenes.labels.tolist(), strict=True):
        assert [int(row[f"predicted_{name}"]) for name in CLASSES] == given
        assert [int(row[f"label_{name}"] or -1) for name in CLASSES] == labels
        assert row["predicted"] == (" + ".join(np.array(CLASSES)[given]) or "none")
        assert bool(row["score"]) == any(given)
    assert (rows[0]["label"], rows[0]["correct"]) == ("unknown", "")
    assert found.accuracy.accuracy == pytest.approx(np.mean([int(r["correct"]) for r in rows[1:]]))


def test_each_fold_decides_with_its_own_thresholds(scenes):
    folds = FoldModels([Reader(at(0.3, 0.3, 0.3)), Reader(at(0.7, 0.7, 0.7))], np.arange(60) % 2)
    found = measured(ClassificationAnalysis(), folds, scenes)
    given = scenes.images[:, 0, 0, 0] >= torch.tensor([0.3, 0.7]).repeat(30)
    recall = metrics.recall_score(scenes.labels[1:, 0], given[1:])
    assert found.classes[0].recall.value == pytest.approx(recall)
    page = text_of(ClassificationAnalysis(), found)
    assert "0.300 to 0.700" in page and 'id="confusion"' not in page
    stored = as_json(found)
    assert stored["figures"]["mean_auc"] == stored["auc"] and stored["classes"][1]["unknown"] == 9


def test_the_confusion_matrix_is_drawn_in_the_order_of_the_grades(graded):
    found = measured(ClassificationAnalysis(), Reader(graded.task), graded)
    table = text_of(ClassificationAnalysis(), found).split('id="confusion"')[1].split("</table>")[0]
    predicted = graded.images[:, 0, 0, :3].argmax(dim=1)
    expected = metrics.confusion_matrix(graded.labels, predicted, labels=[2, 0, 1])
    assert list(map(int, re.findall(r">(\d+)</td>", table))) == expected.ravel().tolist()
    assert re.findall(r">(\w+)</th>", table) == 2 * list(graded.task.order)


def test_classes_are_compared_by_name_each_with_its_models_threshold(scenes, tmp_path):
    first, second = Reader(at(0.5, 0.5, 0.5)), Reader(at(0.6, 0.3, 0.4), (2, 0, 1), row=1)
    found = capsx.compare(first, second, scenes, tmp_path)
    assert [each.name for each in found.by_class] == CLASSES
    for index, (each, threshold) in enumerate(zip(found.by_class, (0.3, 0.4, 0.6), strict=True)):
        known = scenes.labels[:, index] >= 0
        truth, scores = scenes.labels[known, index], scenes.images[known, 0, :2, index].T
        aucs = [metrics.roc_auc_score(truth, own) for own in scores]
        assert each.auc.difference == pytest.approx(aucs[0] - aucs[1])
        recall = metrics.recall_score(truth, scores[1] >= threshold)
        assert each.sensitivity.second.value == found.classes[index].second.value == recall
    assert found.auc.difference == pytest.approx(
        np.mean([c.auc.difference for c in found.by_class])
    )
    stored = json.loads((tmp_path / "compare.json").read_text())
    assert stored["by_class"][2]["auc"]["p_value"] == found.by_class[2].auc.p_value


def test_kappa_is_compared_whatever_the_models_class_numbers(graded):
    first, second = Reader(graded.task), Reader(graded.task, (1, 2, 0), row=1)
    found, places = capsx.compare(first, second, graded), np.array([1, 2, 0])
    kappas = [
        metrics.cohen_kappa_score(places[graded.labels], places[given], weights="quadratic")
        for given in graded.images[:, 0, :2, :3].argmax(dim=2).T
    ]
    assert found.figures["kappa"].difference == pytest.approx(kappas[0] - kappas[1])
    assert not found.by_class
