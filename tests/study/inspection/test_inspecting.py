import json
import shutil

import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix
from support.helpers import as_bytes, noise, read_csv, save_image

import capsx
from capsx.core import ArrayDataset

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


def tiny(classes):
    model = capsx.build("dr", (1, 28, 28), len(classes), seed=0, channels=4, types=2, decoder=False)
    model.classes = list(classes)
    return model


def strict_json(folder):
    def refuse(constant):
        raise ValueError(constant)

    return json.loads((folder / "inspect.json").read_text(), parse_constant=refuse)


def test_the_command_writes_the_models_figures(cli, checkpoint, model, digits, tmp_path):
    result = cli("inspect", checkpoint, "--dataset", "digits", "--no-duplicates", "--out", tmp_path)
    images, labels = digits.batch(range(len(digits)))
    expected = confusion_matrix(labels, model(images).argmax(dim=1))
    stored = strict_json(tmp_path)
    assert stored["classification"]["confusion_matrix"] == expected.tolist()
    assert (stored["warnings"], stored["duplicates"]) == ([], None)
    assert f"Accuracy: {expected.trace() / len(digits):.1%}" in result.out
    assert "does better than guessing" in result.out
    assert "not probabilities" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("count", [2, 100])
def test_a_collapsed_model_with_awkward_names(count, tmp_path):
    names = [f"<script>$x_{index}$ " + "long" * 40 for index in range(count)]
    data = ArrayDataset(torch.zeros(8, 1, 28, 28), torch.tensor([0] * 6 + [1] * 2), names)
    with pytest.warns(capsx.CapsxWarning, match="never predicts"):
        capsx.inspect(tiny(names), data, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "gives every image the class" in page and "<script>" not in page
    stored = strict_json(tmp_path)["classification"]
    assert (stored["majority_share"], stored["auc"]["value"]) == (0.75, 0.5)


def test_training_images_are_set_apart():
    data = ArrayDataset(noise(20, 1, 28, 28), torch.arange(20) % 2, "ab")
    fresh = ArrayDataset(noise(20, 1, 28, 28, seed=1), data.labels, "ab")
    model, only = tiny("ab"), {"analyses": ["classification"]}
    assert "cannot tell" in capsx.inspect(model, data, **only).printed_lines[0]
    history = capsx.train(model, data, epochs=1, validation=0.2)
    with pytest.warns(capsx.CapsxWarning, match="16 of these 20 images"):
        found = capsx.inspect(model, data, **only)
    assert np.sum(found.classification.confusion_matrix) == 4 and found.seen_images == 16
    assert found.classification.accuracy.value == history[-1]["validation_accuracy"]
    found = capsx.inspect(model, fresh, **only)
    assert (found.seen_images, found.seen_note) == (0, None)


@pytest.mark.parametrize("command", [("inspect", "--analysis", "classification"), ("rank",)])
def test_training_images_are_scored_only_when_asked(cli, refused, tmp_path, command):
    data = ArrayDataset(as_bytes(noise(8, 1, 28, 28)), torch.arange(8) % 2, "01")
    np.savez(tmp_path / "a.npz", images=data.images[:4, 0].numpy(), labels=[0, 1, 1, 0])
    capsx.train(tiny("01"), data, 1, out=tmp_path / "m")
    command = (*command, tmp_path / "m", "--dataset", tmp_path / "a.npz", "--out", tmp_path / "out")
    assert "--include-seen" in refused(*command)
    assert "Seen images are included" in cli(*command, "--include-seen").out
    assert "Seen images are included" in (tmp_path / "out/report.html").read_text()
    if command[0] == "inspect":
        stored = strict_json(tmp_path / "out")
        assert (stored["seen_images"], stored["include_seen"]) == (4, True)


@pytest.mark.parametrize("held_out", ["test", "val"])
def test_duplicates_with_other_labels_or_splits_are_listed(cli, held_out, tmp_path):
    pictures = noise(6, 1, 28, 28)
    files = {"train/a/1": 1, "train/b/6": 5}
    scored = {"a/0": 0, "b/2": 0, "b/3": 2, "b/4": 2, "a/5": 1}
    files |= {f"{held_out}/{name}": picture for name, picture in scored.items()}
    for name, picture in files.items():
        save_image(tmp_path / "scans" / f"{name}.png", pictures[picture])
    capsx.save(tiny("ab"), checkpoint := tmp_path / "model.safetensors")
    result = cli("inspect", checkpoint, "--dataset", tmp_path / "scans", "--out", tmp_path / "out")
    stored = strict_json(tmp_path / "out")["duplicates"]
    listed = [
        (
            [copy["path"][-5] for copy in each["copies"]],
            each["labels_differ"],
            each["splits_differ"],
        )
        for each in stored["conflicts"]
    ]
    assert listed == [(["0", "2"], True, False), (["5", "1"], False, True)]
    assert stored["repeated_pictures"] == 3
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "3.png" in page and "4.png" in page  # the copies that agree
    split = "test" if held_out == "test" else "validation"
    assert f"0.png [a, {split}] = 2.png [b, {split}]" in result.out


def test_the_folder_keeps_what_is_not_its_own(model, tmp_path):
    data = capsx.dataset("digits", split="test", limit=10)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(capsx.CapsxError, match="did not write"):
        capsx.inspect(model, data, tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"

    out = tmp_path / "out"
    capsx.inspect(model, data, out)
    shutil.rmtree(out / ".capsx")  # as in a copy without hidden files
    with pytest.raises(capsx.CapsxError, match="outputs of capsx inspect"):
        capsx.rank(model, data, out)
    capsx.inspect(model, data, out)
    assert sorted(file.name for file in out.iterdir()) == [
        ".capsx",
        "inspect.json",
        "paper",
        "report.html",
    ]


def test_folds_score_the_images_that_they_held_out(cli, tmp_path):
    out, scans = tmp_path / "dr.safetensors", tmp_path / "scans.npz"
    np.savez(scans, images=as_bytes(noise(50, 28, 28)).numpy(), labels=np.arange(50) % 3)
    options = ("--architecture", "dr:channels=4,types=2,decoder=false", "--epochs", 1, "--folds", 2)
    assert cli("train", *options, "--dataset", scans, "--limit", 40, "--out", out).status == 0
    result = cli("inspect", out, "--dataset", scans, "--out", tmp_path / "out")
    assert "40 scored out of fold (2 folds)" in result.out and "flatter" not in result.err
    rows = read_csv(tmp_path / "dr-out-of-fold.csv")
    expected = confusion_matrix([row["label"] for row in rows], [row["predicted"] for row in rows])
    assert strict_json(tmp_path / "out")["classification"]["confusion_matrix"] == expected.tolist()
    [layer] = strict_json(tmp_path / "out")["routing"]
    assert [fold["images"] for fold in layer["folds"]] == [20, 20]
    study = capsx.rank(tmp_path / "dr-fold1.safetensors", capsx.dataset(scans, limit=40))
    held_out = [int(row["index"]) for row in rows if row["fold"] == "1"]
    assert [row["index"] for row in study.rows()] == held_out


def test_it_says_what_it_was_made_from_and_why_there_are_fewer_images(cli, tmp_path):
    model, checkpoint = tiny("0123456789"), tmp_path / "model.safetensors"
    capsx.train(model, capsx.dataset("digits", split="test", limit=10), epochs=1, out=checkpoint)
    options = ["--limit", 30, "--analysis", "classification", "--out", tmp_path / "out"]
    cli("inspect", checkpoint, *options)
    stored = strict_json(tmp_path / "out")
    assert (stored["split"], stored["checkpoints"]) == ("test", [str(checkpoint)])
    assert (stored["seen_images"], stored["capsx_version"]) == (10, capsx.__version__)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "20 of 30 that the limit drew from 360" in page and stored["seen_note"][:20] in page

    model = capsx.load(checkpoint)
    capsx.train(model, capsx.dataset("digits", limit=10), epochs=1)
    assert model.loaded_from is None
