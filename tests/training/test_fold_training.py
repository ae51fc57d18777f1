import re

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score
from support.helpers import as_bytes, close, noise, read_csv

import capsx
from capsx.core import ArrayDataset, CapsxError, CapsxWarning
from capsx.study.ranking.examples import examples
from capsx.study.ranking.ranked_images import RankedImages
from capsx.study.ranking.rows import summary
from capsx.training.model_training import divide
from capsx.training.plan import check_validation_split

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
TINY = ("--architecture", "dr:channels=4,types=2,decoder=false", "--epochs", 1)


@pytest.fixture
def scans(digits, tmp_path):
    """Sixty digits of three classes. The last is the first again, under another label."""
    images, labels = digits.batch((digits.labels < 3).nonzero()[:60, 0].tolist())
    images[-1], labels[-1] = images[0], (labels[0] + 1) % 3
    np.savez(tmp_path / "scans.npz", images=as_bytes(images).numpy(), labels=labels.numpy())
    return tmp_path / "scans.npz"


def test_folds_are_trained_scored_resumed_and_ranked(cli, refused, scans, tmp_path):
    out = tmp_path / "dr.safetensors"
    command = ("train", "--architecture", "dr:channels=4,types=2", "--epochs", 1, "--folds", 2)
    command += ("--dataset", scans, "--out", out)
    first = cli(*command)
    assert first.status == 0, first.err
    assert "Pictures with more than one label: 1" in first.out
    assert [row["index"] for row in read_csv(tmp_path / "dr-duplicates.csv")[:2]] == ["0", "59"]

    data, rows = capsx.dataset(scans), read_csv(tmp_path / "dr-out-of-fold.csv")
    paths = [tmp_path / f"dr-fold{number}.safetensors" for number in (1, 2)]
    models = [capsx.load(path) for path in paths]
    scores = [[float(row[f"score_{name}"]) for name in data.classes] for row in rows]
    for index, row in enumerate(rows):
        model = models[int(row["fold"]) - 1]
        record = model.history["fold"]
        assert index in record["held_out"]
        assert model.history["settings"]["images"] == 60 - len(record["held_out"])
        close(scores[index], model(data[index][0][None])[0])
    assert rows[0]["fold"] == rows[59]["fold"]
    balanced = balanced_accuracy_score(data.labels, np.argmax(scores, axis=1))
    assert re.search(rf"balanced accuracy {balanced:.2%}.* on all 60 images", first.out)

    kept = paths[0].read_bytes()
    paths[1].unlink()
    assert cli(*command, "--resume").status == 0
    assert paths[0].read_bytes() == kept and read_csv(tmp_path / "dr-out-of-fold.csv") == rows

    for given in (out, tmp_path / "dr-out-of-fold.csv", paths[::-1], models):
        study = capsx.rank(given, data)
        close(study.lengths, scores)
    indices = np.arange(8)[::-1].copy()
    decodings = examples(study.scorers, study, indices).pictures["own"]
    for index, own in zip(indices, decodings, strict=True):
        alone = examples(models[study.folds[index] - 1], study, np.array([index]))
        close(own, alone.pictures["own"][0])
    ranked = cli("rank", out, "--dataset", scans, "--class", 0, "--out", tmp_path / "ranking")
    assert f"Balanced accuracy: {balanced:.2%}" in ranked.out, ranked.err
    assert read_csv(tmp_path / "ranking/duplicates.csv")[0]["differs_in"] == "label"

    fewer = ("--dataset", scans, "--limit", 30, "--out", tmp_path / "other")
    assert "made of 60 images" in refused("rank", *paths, *fewer)
    images, labels = data.batch(range(60))
    for other in ((images.flip(3), labels), (images, labels.roll(1))):
        with pytest.raises(CapsxError, match="not the data that the folds were made of"):
            capsx.rank(models, ArrayDataset(*other, data.classes))
    with pytest.raises(CapsxError, match="each of the 2 folds once"):
        capsx.rank([models[0], models[0]], data)


@pytest.mark.parametrize(
    "change", [("--router", "uniform"), ("--validation", 0.3), ("--limit", 40), ("--folds", 3)]
)
def test_folds_of_two_trainings_are_refused_until_resumed(cli, scans, tmp_path, change):
    out, second = tmp_path / "m.safetensors", tmp_path / "m-fold2.safetensors"
    command = ("train", *TINY, "--folds", 2, "--dataset", scans, "--out", out)
    cli(*command, *change)
    stale = second.read_bytes()
    cli(*command)
    expected = capsx.load(second).state_dict()
    second.write_bytes(stale)  # as an interruption after the first fold leaves it
    with pytest.raises(CapsxError, match="different trainings"):
        capsx.rank(out, scans)
    assert cli(*command, "--resume").status == 0
    torch.testing.assert_close(capsx.load(second).state_dict(), expected, rtol=0, atol=0)
    assert (tmp_path / "m-fold2.earlier-2.safetensors").read_bytes() == stale
    assert len(capsx.rank(out, scans).labels) == 60


def test_what_folds_may_not_hide(cli, scans, tmp_path, monkeypatch):
    out, table = tmp_path / "m.safetensors", tmp_path / "m-out-of-fold.csv"
    command = ("train", *TINY, "--folds", 2, "--dataset", scans, "--out", out)
    cli(*command)
    assert not list(tmp_path.glob("*earlier*"))
    table.write_text(notes := table.read_text() + "checked")
    cli(*command, "--resume")
    assert notes in [file.read_text() for file in tmp_path.glob("*.csv")]

    data, folds = capsx.dataset(scans), [row["fold"] for row in read_csv(table)]
    pair = [folds.index("1", 1), folds.index("2", 1)]
    data.groups = ["both" if index in pair else f"p{index}" for index in range(60)]
    ranked = [row["index"] for row in capsx.rank(out, data).rows()]
    assert ranked == [index for index in range(60) if index not in pair]

    first = capsx.load(tmp_path / "m-fold1.safetensors")
    capsx.save(first, out)
    with pytest.raises(CapsxError, match="folds of the same name"):
        capsx.rank(out, scans)
    monkeypatch.setattr(type(first), "revision", 99, raising=False)
    assert "starts anew" in cli(*command, "--resume").err
    with pytest.raises(CapsxError, match="different trainings"):
        capsx.rank([first, tmp_path / "m-fold2.safetensors"], scans)


def test_bad_folds_are_refused_before_training(refused, scans, tmp_path):
    command = ("train", *TINY, "--dataset", scans, "--out", tmp_path / "dr.safetensors")
    assert "folds" in refused(*command, "--folds", 1)
    assert "50 folds need" in refused(*command, "--folds", 50)
    (tmp_path / "dr-out-of-fold.csv").write_text("mine")
    assert "did not write" in refused(*command, "--folds", 2)
    assert not list(tmp_path.glob("*.safetensors"))


@pytest.mark.parametrize("validation", [0.0, 0.2])
def test_the_best_epoch_is_not_chosen_on_what_is_scored(scans, validation):
    splits, scored, _ = divide(capsx.dataset(scans), validation, True, None)
    chosen_on = set(splits.validation.source_indices.tolist())
    assert (scored is None) == (not validation)
    for other in filter(None, (scored, splits.training)):
        assert chosen_on and not chosen_on & set(other.source_indices.tolist())


def test_the_best_epoch_is_not_chosen_on_the_test_split_or_its_stand_in(tmp_path):
    images, labels = as_bytes(noise(20, 1, 8, 8)).numpy(), np.arange(20) % 2
    others = as_bytes(noise(20, 1, 8, 8, seed=1)).numpy()
    np.savez(tmp_path / "a.npz", x_train=images, y_train=labels, x_val=others, y_val=labels)

    def open_split(name):
        return capsx.dataset(tmp_path / "a.npz", split=name)

    data = open_split("train")
    with pytest.raises(CapsxError, match="cannot be chosen on the test split"):
        check_validation_split("test", data, "train", "the epoch")
    splits, scored, _ = divide(data, open_split("validation"), True, open_split)
    assert (splits.validation.split_name, scored.split_name) == ("train", "validation")


def test_a_class_that_is_never_predicted_is_not_called_label_errors():
    data = ArrayDataset(torch.zeros(6, 1, 8, 8), torch.tensor([0, 0, 0, 1, 2, 2]), "abc")
    lengths = np.eye(3)[[0, 0, 1, 1, 0, 0]]
    ranked = RankedImages(data, lengths, np.full(6, np.nan), decodes=False)
    assert ranked.suspects.tolist() == [2]
    assert "Images not judged (the model never predicts their class): 2" in summary(ranked)
    assert {"Balanced accuracy: 55.56%", "Majority's share: 50.00%"} <= set(summary(ranked))


def test_rank_warns_of_a_class_that_is_never_predicted(model, digits):
    images, labels = digits.batch((digits.labels == 0).nonzero()[:8, 0].tolist())
    labels[:2] = 1
    with pytest.warns(CapsxWarning, match="never predicts the class '1'"):
        capsx.rank(model, ArrayDataset(images, labels, digits.classes))
