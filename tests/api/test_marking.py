import numpy as np
import pytest
import torch
from support.helpers import as_bytes, noise, read_csv, save_image

import capsx
from capsx.api import marking
from capsx.core import ArrayDataset

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")

PIXELS = as_bytes(noise(12, 1, 72, 72)) / 255
#: Two training images, a new image of a training patient, and three of two new patients.
MIXED, PATIENTS = [0, 1, 8, 9, 10, 11], ["x", "y", "p2", "a", "a", "b"]
SEEN = [True, True, True, False, False, False]


def data_of(rows, groups):
    data = ArrayDataset(PIXELS[rows], torch.tensor(rows) % 2, "ab")
    data.groups = groups
    return data


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("marking") / "m.safetensors"
    model = capsx.build("dr:types=1,channels=2,decoder=false", (1, 72, 72), 2, seed=0)
    capsx.train(model, data_of(list(range(8)), [f"p{n}" for n in range(8)]), epochs=1, out=path)
    return path


def test_accuracy_is_that_of_unseen_images(trained, tmp_path):
    model, data = capsx.load(trained), data_of(MIXED, PATIENTS)
    found = capsx.predict(model, data, batch_size=4)
    right = (model(PIXELS[MIXED]).argmax(dim=1) == data.labels).float()
    assert found.seen.tolist() == SEEN
    assert [row["seen"] for row in read_csv(found.save(tmp_path / "a.csv"))] == list("111000")
    assert found.accuracy.accuracy == pytest.approx(float(right[3:].mean()))
    assert found.accuracy.units == 2 and "3 seen images left out" in str(found.accuracy)
    every = capsx.predict(model, data, include_seen=True).accuracy
    assert every.accuracy == pytest.approx(float(right.mean()))
    assert every.units == 5 and "includes 3 seen images" in str(every)


def test_a_seen_image_marks_its_patients_others(trained):
    found = capsx.predict(capsx.load(trained), data_of([0, 9, 10], ["x", "x", "y"]))
    assert found.seen.tolist() == [True, True, False]


def test_seen_images_alone_get_predictions_and_no_accuracy(cli, trained, tmp_path):
    for row in range(4):
        save_image(tmp_path / "scans" / "ab"[row % 2] / f"{row}.png", PIXELS[row])
    command = ("predict", trained, "--dataset", tmp_path / "scans", "--out", tmp_path / "a.csv")
    done = cli(*command)
    assert done.status == 0 and "%" not in done.out and "--include-seen" in done.out
    assert "includes 4 seen images" in cli(*command, "--include-seen").out


def test_explanations_mark_seen_images(cli, trained, tmp_path):
    assert capsx.explain(capsx.load(trained), data_of(MIXED, PATIENTS), "ink").seen.tolist() == SEEN
    files = [save_image(tmp_path / f"{row}.png", PIXELS[row]) for row in (0, 9)]
    done = cli("explain", trained, *files, "--format", "svg", "--out", tmp_path / "o")
    assert ["seen" in line.split(": ")[1] for line in done.out.splitlines()[:2]] == [True, False]
    assert np.load(tmp_path / "o/maps.npz")["seen"].tolist() == [True, False]
    figures = [(tmp_path / "o" / name).read_text() for name in ("1-0.svg", "2-9.svg")]
    assert ["seen in training" in figure for figure in figures] == [True, False]


def test_marking_waits_until_it_is_asked_for(trained, monkeypatch):
    model = capsx.load(trained)
    with monkeypatch.context() as patch:
        patch.setattr(marking, "Recogniser", lambda *_: pytest.fail("images were marked"))
        result = capsx.explain(model, PIXELS[7:9], "saliency")
        capsx.evaluate(model, result.images, result, "class-sensitivity")
    capsx.train(model, data_of([8, 9], None), epochs=1)
    assert result.seen.tolist() == [True, False]


def test_no_record_and_an_unfinished_training_are_named(trained, tmp_path):
    model = capsx.load(trained)
    model.seen_images, model.history["finished"] = None, False
    found = capsx.predict(model, data_of(MIXED, None))
    assert found.seen is None and "cannot tell" in str(found.accuracy)
    row = read_csv(found.save(tmp_path / "a.csv"))[0]
    assert (row["seen"], row["training"]) == ("unknown", "unfinished")
    out = capsx.explain(model, PIXELS[0], "ink").save(tmp_path / "o", format="svg")
    stored = np.load(out / "maps.npz")
    assert stored["training"] == "unfinished" and "seen" not in stored
    assert "unfinished" in (out / "overview.svg").read_text()
