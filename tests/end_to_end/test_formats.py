"""Files written in any format version must open, with the same results, in every later release."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from support.helpers import close, noise

import capsx
from capsx.data.splits.seen import seen_flags

STORED = Path(__file__).parents[1] / "format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("architecture", ["dr", "dr-conv", "dr-tra", "em"])
def test_checkpoints(architecture):
    model = capsx.load(STORED / f"{architecture}.safetensors")
    close(model(noise(8, 1, 17, 19)[:2]), EXPECTED[architecture])
    assert model.classes == ["a", "é"] and len(model.history["epochs"]) == 6


def test_a_checkpoint_that_knows_what_it_has_seen():
    """It learnt from the first six of these images, which were of the patients p0 to p5."""
    folder, images = STORED.with_name("format-3"), noise(8, 1, 17, 19)
    model = capsx.load(folder / "dr.safetensors")
    close(model(images[:2]), json.loads((folder / "expected.json").read_text())["dr"])
    assert seen_flags(model, images).tolist() == [True] * 6 + [False] * 2
    assert seen_flags(model, torch.zeros(2, 1, 17, 19), ["p5", "p6"]).tolist() == [True, False]


def test_checkpoints_with_a_task_and_with_none():
    folder = STORED.with_name("format-3")
    expected = json.loads((folder / "expected.json").read_text())
    model = capsx.load(folder / "multilabel.safetensors")
    assert model.task.thresholds.tolist() == expected["thresholds"]
    assert model.task.decide(model(noise(8, 1, 17, 19))).tolist() == expected["decided"]
    assert capsx.load(folder / "ordinal.safetensors").task.grades(["a", "b"]) == [1, 0]
    assert capsx.load(folder / "dr.safetensors").task.name == "multiclass"


def test_a_run_folder(tmp_path):
    results = capsx.write_report(shutil.copytree(STORED / "run", tmp_path / "run"))
    assert [row["mean"] for row in results.rows] == pytest.approx(EXPECTED["run"])
    assert "Correctly classified images" in (tmp_path / "run/report.html").read_text()
