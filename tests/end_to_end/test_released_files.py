"""What the release 554241c stored opens, with the same results, in every later release."""

import json
import shutil
from pathlib import Path

import pytest
from support import stored_study
from support.helpers import close, read_csv

import capsx

STORED = Path(__file__).parents[1] / "released/554241c/stored"
EXPECTED = json.loads((STORED / "expected.json").read_text())
#: Intervals now count independent units, and one conclusion quotes an interval.
CHANGED = ("/low", "/high", "_low", "_high", "/routing_conclusion/text")

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


@pytest.fixture
def data():
    return capsx.dataset(STORED / "digits.npz")


def assert_holds(found, stored, place="inspect.json"):
    """Every stored key is there, with its value unless it is `CHANGED`. Keys may be added."""
    if place.endswith(CHANGED):
        return
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(found[key], value, f"{place}/{key}")
    elif isinstance(stored, list):
        assert len(found) == len(stored), place
        for index, value in enumerate(stored):
            assert_holds(found[index], value, f"{place}/{index}")
    elif isinstance(stored, float):
        assert found == pytest.approx(stored, rel=1e-3, abs=1e-5), place
    else:
        assert found == stored, place


@pytest.mark.parametrize("name", EXPECTED["scores"])
def test_checkpoints(name, data):
    model = capsx.load(STORED / name)
    close(model(data.batch(range(2))[0]), EXPECTED["scores"][name])
    assert model.classes == ["a", "b", "é"] and len(model.history["epochs"]) == 8


@pytest.mark.parametrize("name", ["folds.safetensors", "folds-out-of-fold.csv"])
def test_folds_score_each_image_as_they_did(name, data):
    study = capsx.rank(STORED / name, data)
    close(study.length, EXPECTED["out_of_fold_lengths"])
    rows = read_csv(STORED / "folds-out-of-fold.csv")
    assert study.folds.tolist() == [int(row["fold"]) for row in rows]


def test_an_inspection_replaces_the_stored_one_with_the_same_figures(data, tmp_path):
    out = shutil.copytree(STORED / "inspection", tmp_path / "inspection")
    capsx.inspect(STORED / "folds.safetensors", data, out, **stored_study.INSPECTION)
    found, stored = (
        json.loads((folder / "inspect.json").read_text()) for folder in (out, STORED / "inspection")
    )
    assert_holds(found, stored)


def test_a_run_folder_gives_its_results(tmp_path):
    results = capsx.write_report(shutil.copytree(STORED / "run", tmp_path / "run"))
    cells = [[row[name] for name in ("model", "explainer", "mean")] for row in results.rows]
    assert_holds(cells, [row[:3] for row in EXPECTED["rows"]])
    figures = ("model", "accuracy", "balanced_accuracy", "tree_score")
    assert_holds([[row[name] for name in figures] for row in results.models], EXPECTED["models"])
    assert [str(each.outcome) for each in results.conclusions] == EXPECTED["conclusions"]
    for name in ("results.csv", "models.csv", "routers.csv", "values.csv"):
        assert_holds(read_csv(tmp_path / "run" / name), read_csv(STORED / "run" / name), name)


def test_a_run_folder_keeps_its_rule_when_it_is_resumed(checkpoint, tmp_path, no_figures):
    metrics = ["relevance-gain"]
    grid = {"models": [checkpoint], "explainers": ["auto"], "metrics": metrics, "limit": 20}
    old = shutil.copytree(STORED / "run", tmp_path / "old")
    for _ in range(2):
        (finding,) = capsx.benchmark(grid, old).findings
        assert finding.leader.lead_over_borrowed and not finding.leader.must_beat_borrowed
    (finding,) = capsx.benchmark(grid, tmp_path / "new").findings
    assert finding.leader.must_beat_borrowed
