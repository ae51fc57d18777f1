"""Files written in format version 1 must open, with the same results, in every later release."""

import json
import shutil
from pathlib import Path

import pytest
from support.helpers import close, noise

import capsx

STORED = Path(__file__).parents[1] / "format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("architecture", ["dr", "dr-conv", "dr-tra", "em"])
def test_checkpoints(architecture):
    model = capsx.load(STORED / f"{architecture}.safetensors")
    close(model(noise(8, 1, 17, 19)[:2]), EXPECTED[architecture])
    assert model.classes == ["a", "é"] and len(model.history["epochs"]) == 6


def test_a_run_folder(tmp_path):
    results = capsx.write_report(shutil.copytree(STORED / "run", tmp_path / "run"))
    assert [row["mean"] for row in results.rows] == pytest.approx(EXPECTED["run"])
    assert "Correctly classified images" in (tmp_path / "run/report.html").read_text()
