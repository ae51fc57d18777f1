import copy

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_curve
from support.helpers import SMALL, close, noise, read_csv

import capsx
from capsx.core import ArrayDataset, CapsxError, CapsxWarning, Multilabel, Ordinal
from capsx.data.splits.seen import seen_flags
from capsx.runtime import tensor_files
from capsx.training import checkpoint, model_training, trainer
from capsx.training.fold_checkpoints import load_folds, out_of_fold
from capsx.training.images import balanced_order

SHAPE = (1, 17, 17)
OPTIONS = {**SMALL, "decoder": False}


def stripes(count, seed=0):
    """Each class brightens its own rows. The last class is not known in every fourth image."""
    labels = (noise(count, 3, seed=seed + 100) < 0.45).long()
    images = 0.4 * noise(count, *SHAPE, seed=seed)
    images[:, 0, 1:16] += 0.5 * labels.repeat_interleave(5, dim=1)[..., None]
    labels[::4, 2] = -1
    return ArrayDataset(images, labels, ["top", "middle", "bottom"])


DATA, OTHERS = stripes(48), stripes(24, seed=1)


def fresh(**options):
    return capsx.build("dr", SHAPE, 3, seed=0, **OPTIONS | options)


def scores_of(model, data):
    with torch.no_grad():
        return model(data.images)


@pytest.fixture(scope="module")
def trained():
    model = fresh()
    capsx.train(model, DATA, 12, validation=OTHERS, batch_size=8, lr=0.01)
    return model


def test_several_classes_are_learnt_at_once(trained):
    new = stripes(60, seed=2)
    assert trained.task.correct(scores_of(trained, new), new.labels).float().mean() > 0.9


def test_thresholds_are_the_best_on_validation_images_which_then_count_as_seen():
    model = fresh()
    capsx.train(model, DATA, 1, validation=OTHERS)
    scores = scores_of(model, OTHERS)
    for score, label, given in zip(
        scores.T, OTHERS.labels.T, model.task.decide(scores).T, strict=True
    ):
        false, true, _ = roc_curve(label[label >= 0], score[label >= 0])
        gain = given[label == 1].float().mean() - given[label == 0].float().mean()
        assert float(gain) == pytest.approx((true - false).max())
    assert seen_flags(model, OTHERS).all()


def test_a_tenth_is_held_out_for_thresholds_if_nothing_is_given():
    model = fresh()
    capsx.train(model, DATA, 1)
    assert 42 <= model.history["settings"]["images"] <= 44
    assert (model.task.thresholds != 0.5).all() and seen_flags(model, DATA).all()


def test_a_threshold_that_cannot_be_chosen_is_named():
    labels = OTHERS.labels.clone()
    labels[:, 1] = 0
    model = fresh()
    with pytest.warns(CapsxWarning, match="thresholds of middle"):
        capsx.train(model, DATA, 1, validation=ArrayDataset(OTHERS.images, labels, DATA.classes))
    assert model.task.thresholds[1] == 0.5


def test_resuming_gives_the_same_thresholds(tmp_path, monkeypatch):
    whole, resumed, validate = fresh(), fresh(), trainer.Validation.validate
    capsx.train(whole, DATA, 2)

    def interrupted(validation):
        if validation._model.history["epochs"]:
            raise KeyboardInterrupt
        return validate(validation)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Validation, "validate", interrupted)
        capsx.train(fresh(), DATA, 2, out=tmp_path / "m")
    capsx.train(resumed, DATA, 2, out=tmp_path / "m", resume=True)
    for model in (resumed, capsx.load(tmp_path / "m")):
        assert torch.equal(model.task.thresholds, whole.task.thresholds)


def test_an_order_is_stored_and_changes_no_weight(tmp_path):
    labels, graded, plain = torch.arange(48) % 3, fresh(), fresh()
    grades = ArrayDataset(DATA.images, labels, "abc", Ordinal(tuple("bca")))
    capsx.train(graded, grades, 1, out=tmp_path / "m")
    capsx.train(plain, ArrayDataset(DATA.images, labels, "abc"), 1)
    assert capsx.load(tmp_path / "m").task == Ordinal(tuple("bca"))
    assert torch.equal(graded.weights, plain.weights)
    with pytest.raises(CapsxError, match="its task was ordinal"):
        data = ArrayDataset(DATA.images, labels, "abc")
        capsx.train(fresh(), data, 1, out=tmp_path / "m", resume=True)


@pytest.mark.parametrize(
    "task",
    [
        "multilabel",
        {"name": "other"},
        {"name": "multilabel"},
        {"name": "multilabel", "thresholds": [0.5]},
        {"name": "multilabel", "thresholds": [[0.5] * 3] * 2},
        {"name": "multilabel", "thresholds": [0.5, "high", 0.5]},
        {"name": "multilabel", "thresholds": [0.5, 1e99, 0.5]},
        {"name": "ordinal", "order": ["top"]},
    ],
)
def test_a_damaged_task_is_refused(trained, task):
    tensors, about = tensor_files.unpack(checkpoint.to_bytes(trained), "checkpoint", 3, "m")
    with pytest.raises(CapsxError, match="damaged: Its task"):
        checkpoint.from_bytes(
            tensor_files.pack("checkpoint", 3, tensors, about | {"task": task}), "m"
        )


@pytest.mark.parametrize("architecture", ["dr", "em", "cnn"])
def test_losses_move_each_known_label_its_own_way(architecture):
    options = {"dr": OPTIONS, "em": {"channels": 4}, "cnn": {"preset": "tiny"}}[architecture]
    model = capsx.build(architecture, (1, 32, 32), 3, seed=0, **options)
    model.task = Multilabel().for_model(3)
    labels = torch.tensor([[1, 1, -1], [0, 0, 0], [-1, 1, 0]])
    scores = torch.full((3, 3), 0.5, requires_grad=True)
    model.loss(capsx.core.Trace(scores), None, labels, 0.5).backward()
    assert scores.grad.sign().tolist() == [[-1, -1, 0], [1, 1, 1], [0, -1, 1]]
    if architecture == "cnn":
        trace = model.trace(noise(3, 1, 32, 32))
        close(trace.scores, trace.logits.sigmoid())


def test_the_decoder_alone_learns_from_all_true_capsules_and_keeps_the_thresholds():
    model = fresh(decoder=True)
    capsx.train(model, DATA, 1)
    before = copy.deepcopy(model)
    given = []
    model.decoder.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    capsx.train(model, DATA, 0, decoder_epochs=1, precision="float32")
    kept = before.trace(DATA.images).capsules * (DATA.labels == 1)[..., None]
    close(torch.cat(given).sort(dim=0).values, kept.sort(dim=0).values)
    assert torch.equal(model.task.thresholds, before.task.thresholds)


def test_balancing_gives_classes_equal_turns_and_draws_images_with_none_once():
    present = torch.tensor([[1, 1]] + [[0, 1]] * 7 + [[0, 0]] * 4).bool()
    draws = balanced_order(present, seed=0).bincount(minlength=12)
    assert draws[0] in (4, 5) and draws[8:].tolist() == [1] * 4 and draws.sum() == 12


@pytest.mark.filterwarnings("ignore::capsx.core.CapsxWarning")
def test_each_fold_decides_by_its_own_thresholds(tmp_path, monkeypatch):
    monkeypatch.setattr(model_training.api, "dataset", lambda *given, **options: DATA)
    name, out = "dr:channels=8,types=2,decoder=false", tmp_path / "m.safetensors"
    *_, pooled = model_training.train_models(name, "data", out, [0], folds=2, epochs=1)
    models, hits = load_folds(out), []
    folds = out_of_fold(models, DATA)
    for index, row in enumerate(read_csv(pooled.scores)):
        model, label = folds.model_of(index), DATA.labels[index]
        scores, thresholds = (
            torch.tensor([float(row[f"{kind}_{name}"]) for name in DATA.classes])
            for kind in ("score", "threshold")
        )
        close(thresholds, model.task.thresholds)
        given = scores >= thresholds
        assert row["predicted"] == (" + ".join(np.array(DATA.classes)[given]) or "none")
        assert row["unknown"] == ("bottom" if index % 4 == 0 else "")
        assert not seen_flags(model, DATA)[index]
        hits.append(bool((given == label)[label >= 0].all()))
    assert pooled.summary.accuracy == pytest.approx(np.mean(hits))

    relabelled = DATA.labels.clone()
    relabelled[5, 1] = 1 - relabelled[5, 1]
    with pytest.raises(CapsxError, match="image 5 has other pixels or another label"):
        out_of_fold(models, ArrayDataset(DATA.images, relabelled, DATA.classes))
    with pytest.raises(CapsxError, match="thresholds cannot be chosen on the test split"):
        next(model_training.train_models(name, "data", out, [0], validation="test"))
