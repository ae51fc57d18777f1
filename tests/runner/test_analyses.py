"""The columns that analyses add to a benchmark."""

import statistics
from types import SimpleNamespace

import pytest
import torch
from support.grids import TINY
from support.helpers import read_csv
from support.model_columns import Confidence

import capsx
from capsx import registry
from capsx.core import ArrayDataset, CapsxError, NotApplicable
from capsx.runner.report.tables import models_table
from capsx.runner.report.terminal import summary

pytestmark = [
    pytest.mark.filterwarnings("ignore:The accuracy"),
    pytest.mark.filterwarnings("ignore:.*never predicts"),
    pytest.mark.usefixtures("no_figures"),
]


@pytest.fixture
def few(digits):
    return ArrayDataset(digits.images[:40], digits.labels[:40], digits.classes)


@pytest.fixture
def run(model, few, tmp_path):
    capsx.register("analysis", "confidence", Confidence)
    grid = {"models": [model], "datasets": [few], "explainers": "none"}
    return lambda **keys: capsx.benchmark(grid, tmp_path, **keys)


@pytest.fixture
def measured():
    titles = []

    def note(task):
        if task["kind"] == "analysis":
            titles.append(task["title"].partition(" ")[0])

    capsx.register("hook", "spy", SimpleNamespace(capsx_task_finished=capsx.hookimpl(note)))
    return titles


@torch.no_grad()
def confidence(model, data):
    images, _ = data.batch(range(len(data)))
    return float(model.eval()(images).max(dim=1).values.mean())


def test_a_column_reaches_every_table_and_outlives_its_plugin(run, model, few, tmp_path):
    results, expected = run(), confidence(model, few)
    assert results.models[0]["confidence"] == pytest.approx(expected)
    registry.unregister("analysis", "confidence")
    (tmp_path / "models.csv").unlink()
    rebuilt = capsx.write_report(tmp_path)
    assert float(read_csv(tmp_path / "models.csv")[0]["confidence"]) == pytest.approx(expected)
    table = models_table(rebuilt)
    assert (table.headings[-1], table.rows[0][-1]) == ("confidence", f"{expected:.4g}")
    for text in (summary(rebuilt), (tmp_path / "report.html").read_text()):
        assert f"{expected:.4g}" in text


def test_only_a_change_of_options_data_or_behaviour_measures_again(run, few, measured, monkeypatch):
    first = run().models[0]["confidence"]
    assert run().models[0]["confidence"] == first and measured == ["confidence"]
    assert run(analyses="confidence:scale=2").models[0]["confidence"] == pytest.approx(2 * first)
    run(recompute="confidence")
    few.mask = lambda index: torch.ones(28, 28, dtype=torch.bool)
    run()
    assert len(measured) == 4
    monkeypatch.setattr(Confidence, "columns", lambda self, result: {"confidence": -result.mean})
    assert run().models[0]["confidence"] == -first


def test_analyses_are_chosen_by_name(run, measured):
    class Plain(Confidence):
        columns = capsx.core.Analysis.columns

    capsx.register("analysis", "plain", Plain)
    assert "confidence" not in run(analyses="none").models[0] and measured == []
    assert [entry.label for entry in run(dry_run=True).manifest.analyses] == ["confidence"]
    for wrong, message in (("plain", "no columns"), ("confidnce", "Did you mean")):
        with pytest.raises(CapsxError, match=message):
            run(analyses=[wrong])


def test_columns_of_one_name_are_all_kept(run, model, few):
    expected = confidence(model, few)
    swept = {"name": "confidence", "scale": [1, 3]}
    (row,) = run(analyses=[swept, "confidence:column=accuracy"]).models
    assert row["confidence (confidence:scale=1)"] == pytest.approx(expected)
    assert row["confidence (confidence:scale=3)"] == pytest.approx(3 * expected)
    assert row["accuracy (confidence:column=accuracy)"] == pytest.approx(expected)
    assert row["accuracy"] == run(analyses="none").models[0]["accuracy"]


def test_a_model_that_it_does_not_suit_has_an_empty_cell(run, model, tmp_path):
    class Choosy(Confidence):
        def measure(self, run):
            if run.models[0].name == "efficient":
                raise NotApplicable("it is too efficient")
            return super().measure(run)

    capsx.register("analysis", "confidence", Choosy)
    results = run(models={"other": capsx.build("efficient", (1, 28, 28), 10, seed=0), "dr": model})
    other, suited = (row["confidence"] for row in read_csv(tmp_path / "models.csv"))
    assert other == "" and float(suited) > 0 and not results.failed_analyses
    assert "it is too efficient" in summary(results)


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: {"confidence": "high"}])
def test_a_failure_is_reported_and_tried_again(fault, checkpoint, cli, tmp_path):
    faults = [fault]

    class Flaky(Confidence):
        def columns(self, result):
            return faults.pop()() if faults and result.images == 360 else super().columns(result)

    capsx.register("analysis", "flaky", Flaky)
    flags = ["--model", checkpoint, "--explainer", "none", "--analysis", "flaky", "--out", tmp_path]
    failed = cli("benchmark", *flags)
    assert failed.status == 1 and "Failed (analysis flaky of small on digits)" in failed.out
    assert "<h3>Failed</h3>" in (tmp_path / "report.html").read_text()
    assert cli("benchmark", *flags).status == 0
    assert float(read_csv(tmp_path / "models.csv")[0]["confidence"]) > 0


def test_each_fold_has_its_own_value_and_the_pooled_row_their_mean(run):
    class Counting(Confidence):
        def columns(self, result):
            return {**super().columns(result), "seen": result.images}

    capsx.register("analysis", "confidence", Counting)
    results = run(models=[], architectures=[TINY], folds=2, train={"epochs": 1, "lr": 0.01})
    pooled, *folds = results.models
    assert [row["seen"] for row in folds] == [row["images"] for row in folds]
    assert [row["analyses_pooled_as"] for row in folds] == [None, None]
    assert folds[0]["confidence"] != folds[1]["confidence"]
    assert pooled["confidence"] == pytest.approx(statistics.fmean(f["confidence"] for f in folds))
    assert pooled["analyses_pooled_as"] == "mean of 2 folds"
