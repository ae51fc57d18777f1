import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from support.helpers import SMALL

import capsx
from capsx import CapsxError, CapsxWarning
from capsx.core import ArrayDataset

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
SMALL_DR = "dr:" + ",".join(f"{name}={value}" for name, value in SMALL.items())
NAMES = ["three", "five", "eight"]


def some_digits(split, order=NAMES, rows=slice(None), size=28):
    data = capsx.dataset("digits", split=split, image_size=size)
    images, digits = data.batch(range(len(data)))
    labels = torch.full((10,), -1)
    labels[[3, 5, 8]] = torch.tensor([order.index(name) for name in NAMES])
    kept = labels[digits] >= 0
    return ArrayDataset(images[kept][rows], labels[digits][kept][rows], classes=order)


def trained(data, size=28):
    model = capsx.build("dr", (1, size, size), 3, seed=0, **SMALL)
    capsx.train(model, data, epochs=3, batch_size=8, lr=1e-2)
    return model


@pytest.fixture(scope="module")
def first():
    return trained(some_digits("train", rows=slice(0, 60)))


@pytest.fixture(scope="module")
def second():
    """It has other training images, another size and another order of classes."""
    return trained(some_digits("train", NAMES[::-1], slice(60, 90), size=32), size=32)


def shares_by_name(model, data):
    scores = capsx.predict(model, data).scores.double().numpy()
    scores = scores[:, [list(model.classes).index(name) for name in NAMES]]
    return scores / scores.sum(axis=1, keepdims=True)


def test_models_of_other_sizes_and_class_orders_are_matched_by_name(first, second):
    data = some_digits("test")
    found, labels = capsx.compare(first, second, data), data.labels.numpy()
    one, other = shares_by_name(first, data), shares_by_name(second, data)
    gains = (one.argmax(1) == labels).astype(int) - (other.argmax(1) == labels)
    assert found.accuracy.difference == pytest.approx(gains.mean())
    assert found.accuracy.p_value == pytest.approx(
        stats.binomtest((gains > 0).sum(), (gains != 0).sum()).pvalue
    )
    balanced = [balanced_accuracy_score(labels, each.argmax(1)) for each in (one, other)]
    assert found.balanced_accuracy.difference == pytest.approx(balanced[0] - balanced[1])
    aucs = [roc_auc_score(labels, each, multi_class="ovr") for each in (one, other)]
    assert min(aucs) > 0.7
    assert (found.auc.first.value, found.auc.second.value) == pytest.approx(aucs)
    assert found.auc.difference == pytest.approx(aucs[0] - aucs[1])


def test_labels_with_no_names_cannot_suit_two_orders(first, second):
    data = some_digits("test")
    with pytest.raises(CapsxError, match="means 'three' to .* and 'eight' to"):
        capsx.compare(first, second, (data.images, data.labels))


def test_what_either_model_has_seen_is_set_apart_with_its_group(first, second):
    data = some_digits("train", rows=slice(0, 130))
    data.groups = [f"patient {index // 4}" for index in range(130)]
    with pytest.warns(CapsxWarning, match="38 of 130"):
        found = capsx.compare(first, second, data)
    assert found.indices.tolist() == list(range(92, 130))
    assert (found.images, found.units, found.set_apart) == (38, 10, 92)
    assert capsx.compare(first, second, data, include_seen=True).images == 130
    with pytest.raises(CapsxError, match="Each image"):
        capsx.compare(first, second, some_digits("train", rows=slice(0, 90)))


def test_data_with_no_labels_is_refused(first, tmp_path):
    Image.new("L", (28, 28)).save(tmp_path / "scan.png")
    with pytest.raises(CapsxError, match="needs labels"):
        capsx.compare(first, first, capsx.dataset(tmp_path, labelled=False))


def test_the_command_scores_two_sets_of_folds_out_of_fold(cli, tmp_path):
    right = []
    for name, folds in (("two", 2), ("<three>", 3)):
        arguments = ["--architecture", SMALL_DR, "--epochs", 1, "--limit", 90, "--folds", folds]
        assert cli("train", *arguments, "--out", tmp_path / f"{name}.safetensors").status == 0
        with open(tmp_path / f"{name}-out-of-fold.csv") as file:
            right.append([row["label"] == row["predicted"] for row in csv.DictReader(file)])
    models = tmp_path / "two.safetensors", tmp_path / "<three>-out-of-fold.csv"
    result = cli("compare", *models, "--out", tmp_path / "out")
    assert result.status == 0, result.err
    found = json.loads((tmp_path / "out/compare.json").read_text())
    assert found["accuracy"]["difference"] == pytest.approx(np.mean(right[0]) - np.mean(right[1]))
    assert found["conclusion"] in result.out
    with open(tmp_path / "out/predictions.csv") as file:
        assert [row["label"] == row["second"] for row in csv.DictReader(file)] == right[1]
    page = (tmp_path / "out/report.html").read_text()
    assert "two minus &lt;three&gt;" in page and "<three>" not in page
    assert found["split"] == "train" and found["about"]["First"].endswith("(out of fold)")

    new = capsx.dataset("digits", split="test", limit=40)
    means = [capsx.predict(capsx.load(each), new).scores.argmax(1) == new.labels for each in models]
    assert capsx.compare(*models, new).accuracy.difference == pytest.approx(
        float(means[0].sum() - means[1].sum()) / 40
    )
