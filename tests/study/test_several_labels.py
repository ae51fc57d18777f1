"""The studies of images that have several labels, against loops over images and classes."""

import csv
import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score
from torch import nn

import capsx
from capsx.api.fold_models import FoldModels
from capsx.core import Analysis, ArrayDataset, Multilabel, Section
from capsx.plugins.analyses.dimensions.analysis import DimensionsAnalysis
from capsx.plugins.analyses.evidence.analysis import EvidenceAnalysis
from capsx.plugins.analyses.frequencies.analysis import FrequenciesAnalysis
from capsx.plugins.analyses.robustness.analysis import RobustnessAnalysis
from capsx.plugins.analyses.robustness.measuring import corrupted_versions
from capsx.plugins.analyses.routing.analysis import RoutingAnalysis
from capsx.plugins.analyses.shortcut.analysis import ShortcutAnalysis
from capsx.plugins.analyses.viewpoint import ViewpointAnalysis
from capsx.stats.calibration import binned_curve
from capsx.study.ranking.study import Study
from tests.support.analysis_runs import measured

CLASSES = ["red", "green", "blue"]
pytestmark = pytest.mark.filterwarnings("ignore::capsx.core.CapsxWarning")


@pytest.fixture(scope="module")
def data():
    """Each class is a square in its own channel. Some labels are unknown, and all of image 0's."""
    generator = torch.Generator().manual_seed(0)
    images = 0.2 * torch.rand(40, 3, 28, 28, generator=generator)
    labels = (torch.rand(40, 3, generator=generator) < 0.5).long()
    for image, label in labels.nonzero().tolist():
        top, left = torch.randint(24, (2,), generator=generator).tolist()
        images[image, label, top : top + 4, left : left + 4] = 1
    labels[torch.rand(40, 3, generator=generator) < 0.1] = -1
    labels[0] = -1
    return ArrayDataset(images, labels, CLASSES)


def untrained(data, seed, share=0.5, name="dr", **options):
    """With thresholds that part the images, so that it is both right and wrong in every way."""
    options = options or {"channels": 4, "types": 2}
    model = capsx.build(name, data.preprocessing.shape, 3, seed=seed, **options).eval()
    model.classes = CLASSES
    model.task = Multilabel(scores_of(model, data.images).quantile(share, dim=0))
    return model


@torch.no_grad()
def scores_of(model, images):
    return model(images)


@pytest.fixture(scope="module")
def folds(data):
    return FoldModels([untrained(data, 0), untrained(data, 1, 0.3)], np.arange(len(data)) % 2)


def margins_of(folds, images):
    each = [scores_of(model, images) - model.task.thresholds for model in folds.models]
    return torch.stack([each[fold][row] for row, fold in enumerate(folds.of_image)]).numpy()


def accuracies(labels, predicted):
    """Over the images of which something is known."""
    known = labels >= 0
    right = [(predicted[i] == labels[i])[own].all() for i, own in enumerate(known) if own.any()]
    by_class = [
        balanced_accuracy_score(labels[own, j], predicted[own, j]) for j, own in enumerate(known.T)
    ]
    return np.mean(right), np.mean(by_class)


def test_robustness_decides_each_image_by_its_own_folds_thresholds(data, folds):
    found = measured(RobustnessAnalysis(), folds, data)
    versions = corrupted_versions(data, 0, data.images, list(range(len(data))))
    first, *others = (margins_of(folds, images) >= 0 for images in versions)
    for figures, predicted in zip([found, *found.corrupted], [first, *others], strict=True):
        assert (figures.accuracy.value, figures.balanced_accuracy.value) == pytest.approx(
            accuracies(data.labels.numpy(), predicted)
        )
    changed = [(each != first).any(axis=1)[1:].mean() for each in others]
    assert [each.changed.value for each in found.corrupted] == pytest.approx(changed)
    assert (found.chance, found.images) == (0.5, 39)


def test_viewpoint_and_ablation_count_only_known_labels(data, folds):
    accuracy, _ = accuracies(data.labels.numpy(), margins_of(folds, data.images) >= 0)
    assert measured(ViewpointAnalysis(), folds, data).accuracy.value == pytest.approx(accuracy)
    routing = measured(RoutingAnalysis(), folds, data)
    assert routing.ablation.with_routing.value == pytest.approx(accuracy)
    trees = routing.parse_trees
    of_class = (data.labels[:, trees.label] == 1).numpy() & (folds.of_image == trees.fold - 1)
    assert trees.of_class.images == of_class.sum()


def test_the_shortcut_test_counts_each_class_that_is_gained_or_lost(data, folds):
    analysis = ShortcutAnalysis(region=(0, 0, 0.5, 1))
    found = measured(analysis, folds, data)
    hidden = data.images.clone()
    hidden[..., :14] = hidden[..., 14:].flatten(2).median(dim=2).values[..., None, None]
    before, after = (margins_of(folds, images)[1:] >= 0 for images in (data.images, hidden))
    assert found.test.gained == (after & ~before).sum(axis=0).tolist()
    assert found.test.lost == (before & ~after).sum(axis=0).tolist()
    assert found.test.changes == (before != after).any(axis=1).sum() > 0


def test_dimensions_show_each_image_under_each_of_its_classes(data, folds):
    model = folds.models[0]
    scores = scores_of(model, data.images)
    for each in measured(DimensionsAnalysis(dimensions=1), model, data).classes:
        assert each.images == (data.labels[:, each.label] == 1).sum()
        for end in each.dimensions[0].low:
            assert data.labels[end.index, each.label] == 1
            assert end.score == pytest.approx(float(scores[end.index, each.label]), rel=1e-4)


class SquareFinder(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 3, 3, padding=1, groups=3, bias=False)
        nn.init.constant_(self.convolution.weight, 1 / 9)

    def forward(self, images):
        return self.convolution(images).amax(dim=(2, 3))


def test_evidence_finds_each_class_on_its_own_square(data):
    model = capsx.wrap(
        SquareFinder(), data.images[:4], task="multilabel", scores="activations", classes=CLASSES
    )
    found = measured(EvidenceAnalysis(), model, data)
    has_square = data.images.amax(dim=(2, 3)) == 1
    assert found.images == has_square.any(dim=1).sum() == len(data) - found.unpredicted
    for label, each in enumerate(found.classes):
        members = [member for group in each.groups for member in group.members]
        assert (
            sorted(member.index for member in members)
            == np.flatnonzero(has_square[:, label]).tolist()
        )
        assert all(data.images[member.index, label, *member.position] == 1 for member in members)
        assert all(group.margin == pytest.approx(0.5) for group in each.groups)
        assert all(group.reliance > 0.3 for group in each.groups)


def test_frequencies_use_each_recognised_label(data):
    signals = ArrayDataset(data.images[:, :, :5].flatten(2), data.labels, CLASSES)
    model = untrained(signals, 0, name="signal", preset="compact")
    predicted = scores_of(model, signals.images) >= model.task.thresholds
    found = measured(FrequenciesAnalysis(), model, signals)
    assert [each.sampled for each in found.classes] == (data.labels == 1).sum(dim=0).tolist()
    recognised = (predicted & (data.labels == 1)).sum(dim=0)
    assert [each.recognised for each in found.classes] == recognised.tolist()


@dataclass
class Count:
    images: int


class OfOneLabel(Analysis):
    def measure(self, run):
        return Count(int((run.scores.argmax(dim=1) == run.data.labels).sum()))

    def section(self, result):
        return Section("Count", "")


def test_an_analysis_that_does_not_take_several_labels_is_left_out(data, folds, tmp_path):
    chosen = [OfOneLabel(), "capsule-types", "shortcut"]
    found = capsx.inspect(
        folds.models[0], data, tmp_path, analyses=chosen, shortcut_region="0,0,0.5,1"
    )
    assert "takes_several_labels" in found.not_measured["OfOneLabel"]
    stored = json.loads((tmp_path / "inspect.json").read_text())
    for image in stored["capsule_types"]["types"][0]["strongest"]:
        assert image["label"] == data.labels[image["index"]].tolist()


def test_each_class_is_ranked_and_each_disputed_label_is_listed(data, folds):
    study = Study(folds.models[0], data, folds)
    labels, margins = data.labels.numpy(), margins_of(folds, data.images)
    for label in range(3):
        expected = sorted(
            np.flatnonzero(labels[:, label] == 1), key=lambda i: -study.lengths[i, label]
        )
        assert study.ranking(label).tolist() == expected
        assert study.rank[expected, label].tolist() == list(range(1, len(expected) + 1))
    for image, label in np.argwhere(labels == 1):
        absent = np.flatnonzero(labels[image] == 0)
        assert study.rival[image, label] == max(
            absent, key=study.lengths[image].__getitem__, default=-1
        )
    disputed = np.argwhere((labels >= 0) & ((margins >= 0) != labels)).tolist()
    disputed.sort(key=lambda pair: -abs(margins[*pair]))
    listed = [(row["index"], row["label"]) for row in study.entry_rows(study.suspect_entries)]
    assert listed == [(i, ("" if labels[i, j] else "not ") + CLASSES[j]) for i, j in disputed]
    assert study.suspects.tolist() == list(dict.fromkeys(image for image, _ in disputed))
    known = labels >= 0
    assert study.calibration.ece == binned_curve(labels[known] == 1, study.lengths[known])[-1]


def test_the_ranking_report_has_a_row_for_each_label(data, folds, tmp_path):
    model = folds.models[0]
    study = capsx.rank(model, data, tmp_path, classes="red", calibrate=True, page_images=20)
    with open(tmp_path / "ranking.csv", encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["rank"]]
    found = [[int(row["index"]), CLASSES.index(row["label"])] for row in rows]
    assert found == (data.labels == 1).nonzero().tolist()
    for row, (image, label) in zip(rows, found, strict=True):
        assert float(row["threshold"]) == pytest.approx(float(model.task.thresholds[label]))
        assert float(row["probability"]) == pytest.approx(study.probabilities[image, label])


def test_similar_marks_only_neighbours_that_are_known_to_lack_the_class(data, folds):
    model = folds.models[0]
    found = capsx.similar(model, data.images[:2], data, count=8)
    margins = scores_of(model, data.images[:2]) - model.task.thresholds
    assert found.targets.tolist() == margins.argmax(dim=1).tolist()
    assert torch.equal(found.lacks_class, data.labels[found.indices, found.targets[:, None]] == 0)
    assert found.plot().axes
