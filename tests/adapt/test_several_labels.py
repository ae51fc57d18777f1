"""Wrapping a network of which an image may have any number of classes."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_curve
from support.foreign import IMAGES, SIDE, J, make
from support.helpers import noise
from torch import nn

import capsx
from capsx.cli import diagnosis
from capsx.core import ArrayDataset, CapsxError, CapsxWarning
from capsx.data.splits.seen import seen_flags
from capsx.loading import load_model_for

NAMES = list("abcdef")


class Ending(nn.Module):
    def __init__(self, inner, ending):
        super().__init__()
        self.inner, self.ending = make(inner), ending

    def forward(self, x):
        return self.ending(self.inner(x))


def wrapped(network, **options):
    return capsx.wrap(network, IMAGES, **{"task": "multilabel", "verbose": False, **options})


def same(values):
    return values


@pytest.mark.parametrize(
    ("inner", "ending", "to_scores"),
    [
        ("cnn", torch.sigmoid, same),
        ("cnn", same, torch.sigmoid),
        ("cnn", nn.functional.logsigmoid, torch.exp),
        ("cnn", lambda x: x[:, :1], torch.sigmoid),
        ("cnn", lambda x: (x + 60 * (torch.arange(J) == 2) - 30).sigmoid(), same),
        ("Base", same, same),
        ("Base", lambda x: (8 * x - 2).sigmoid(), same),
        ("Base", lambda x: 8 * x - 2, torch.sigmoid),
    ],
)
def test_the_scores_are_on_the_networks_own_scale(inner, ending, to_scores):
    network = Ending(inner, ending)
    model, expected = wrapped(network), to_scores(network(IMAGES))
    torch.testing.assert_close(model(IMAGES), expected)
    assert torch.equal(model.task.decide(model(IMAGES)), (expected >= 0.5).long())


def test_the_task_changes_no_vote_map_of_lengths():
    several, one = wrapped(make("Base")), wrapped(make("Base"), task=None)
    assert several.vote_sum.exact
    maps = [capsx.explain(model, IMAGES, "vote-map", 3).raw for model in (several, one)]
    assert maps[0].any() and torch.equal(*maps)


def test_a_softmax_is_looked_under_or_refused():
    network = Ending("Base", lambda x: x.softmax(dim=1))
    torch.testing.assert_close(wrapped(network)(IMAGES), network.inner(IMAGES))
    with pytest.raises(CapsxError, match="add up to 1"):
        wrapped(Ending("cnn", lambda x: x.softmax(dim=1)))


def test_a_sigmoid_with_no_task_is_told_of_the_option():
    model = wrapped(Ending("cnn", torch.sigmoid), task=None)
    assert "task='multilabel'" in model.found["prediction"]
    assert "prediction" not in wrapped(make("cnn"), task=None).found


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
@pytest.mark.parametrize(("inner", "ending"), [("cnn", torch.sigmoid), ("Base", same)])
def test_sigmoids_and_lengths_with_no_task_take_that_of_the_data(inner, ending, tmp_path):
    network = Ending(inner, ending)
    model, data = wrapped(network, task=None), ArrayDataset(IMAGES, torch.eye(J)[:4], NAMES)
    expected = (network(IMAGES) >= 0.5).long()
    assert capsx.predict(model, data).predicted.equal(expected)
    found = capsx.inspect(model, data, tmp_path, analyses=["classification"]).classification
    assert [each.predicted for each in found.classes] == expected.sum(dim=0).tolist()
    assert capsx.predict(model, IMAGES).predicted.equal(network(IMAGES).argmax(dim=1))


def test_logits_that_got_a_softmax_are_refused_data_with_several_labels():
    data = ArrayDataset(IMAGES, torch.eye(J)[:4], NAMES)
    with pytest.raises(CapsxError, match="task= when you wrap it"):
        capsx.predict(wrapped(make("cnn"), task=None), data)


def test_given_thresholds_go_to_their_classes():
    values = [0.1, 0.2, 0.3, 0.6, 0.7, 0.8]
    by_name = dict(reversed(list(zip(NAMES, values, strict=True))))
    for given in (values, np.array(values), by_name):
        model = wrapped(make("cnn"), classes=NAMES, thresholds=given)
        assert model.task.thresholds.tolist() == pytest.approx(values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresholds": 0.3, "task": None}, 'task="multilabel"'),
        ({"thresholds": [0.3, 0.4]}, "6 for the classes"),
        ({"thresholds": -1.5}, "from 0 to 1"),
        ({"thresholds": float("nan")}, "from 0 to 1"),
        ({"thresholds": {"a": 0.5}, "classes": NAMES}, "none for b"),
    ],
)
def test_thresholds_that_do_not_fit_are_refused(options, message):
    with pytest.raises(CapsxError, match=message):
        wrapped(make("cnn"), **options)


def test_thresholds_are_chosen_on_validation_images_which_then_count_as_seen():
    images = noise(40, 1, SIDE, SIDE)
    ranks = make("cnn")(images).argsort(dim=0).argsort(dim=0)
    labels = (ranks + 20 * noise(40, J) > 30).long()
    labels[::7], labels[:, 5] = -1, 0
    data = ArrayDataset(images, labels.flip(1), NAMES[::-1])
    with pytest.warns(CapsxWarning, match="one kind for f,"):
        model = wrapped(make("cnn"), classes=NAMES, thresholds=data)
    scores = model(images)
    for column in range(5):
        known = labels[:, column] >= 0
        truth, predicted = labels[known, column], model.task.decide(scores)[known, column].float()
        false, true, _ = roc_curve(truth, scores[known, column])
        reached = predicted[truth == 1].mean() - predicted[truth == 0].mean()
        assert reached == pytest.approx(max(true - false), abs=1e-6)
    assert seen_flags(model, data).all()


def test_a_bare_module_gets_the_task_of_its_data_or_of_the_option(tmp_path):
    file = tmp_path / "net.py"
    file.write_text("from support.foreign import cnn\n\ndef net():\n    return cnn()\n")
    source, data = f"{file}:net", ArrayDataset(IMAGES, torch.eye(J)[:4], NAMES)
    model = load_model_for(data, source, None, "cpu")
    torch.testing.assert_close(model(IMAGES), model.module(IMAGES).sigmoid())
    loaded = capsx.load(source, example=IMAGES, task="multilabel", thresholds=0.25)
    assert loaded.task.thresholds.tolist() == [0.25] * J
    assert "reaches 0.25" in "\n".join(diagnosis.model_report(loaded))


def test_the_logits_of_an_onnx_file_get_a_sigmoid(tmp_path):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnx2fx")
    weights = noise(SIDE**2, 3) - 0.5
    helper, number = onnx.helper, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["x"], ["f"]), helper.make_node("MatMul", ["f", "w"], ["y"])],
        "linear",
        [helper.make_tensor_value_info("x", number, ["n", 1, SIDE, SIDE])],
        [helper.make_tensor_value_info("y", number, ["n", 3])],
        [onnx.numpy_helper.from_array(weights.numpy(), "w")],
    )
    file = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(file, tmp_path / "net.onnx")
    model = capsx.load(tmp_path / "net.onnx", example=IMAGES, task="multilabel", thresholds=0.25)
    torch.testing.assert_close(model(IMAGES), (IMAGES.flatten(1) @ weights).sigmoid())
    assert model.task.thresholds.tolist() == [0.25] * 3
