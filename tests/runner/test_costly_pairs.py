"""A costly explainer meets a costly metric only by name."""

import itertools

import pytest

import capsx
from capsx import registry

pytestmark = pytest.mark.usefixtures("no_figures")

#: The bare grid of the first release, in which only `localisation` and one pair did not apply.
ARCHITECTURES = ("dr", "dr-conv", "dr-tra", "em")
EXPLAINERS = (
    *("anchors", "caps-cam", "centre", "constant", "deconvolution", "grad-cam", "grad-cam++"),
    *("guided-backprop", "ink", "input-x-gradient", "integrated-gradients", "layer-grad-cam"),
    *("lime", "occlusion", "random", "saliency", "score-cam", "squash-ranking", "vote-map"),
)
METRICS = (
    *("aopc", "average-drop", "average-increase", "class-sensitivity", "deletion", "density"),
    *("insertion", "localisation", "model-sensitivity"),
)


@pytest.fixture(autouse=True)
def costly_metric():
    class Dear(registry.load("metric", "density")):
        costly = True

    capsx.register("metric", "dear", Dear)


def test_a_bare_grid_lists_costly_pairs_and_keeps_the_first_releases_cells(tmp_path, caplog):
    results = capsx.benchmark(out=tmp_path, dry_run=True)
    cells = {(c.subject.model, c.explainer.label, c.metric.label): c for c in results.cells}
    for model, explainer, metric in itertools.product(ARCHITECTURES, EXPLAINERS, METRICS):
        applied = metric != "localisation" and (model, explainer) != ("em", "squash-ranking")
        assert cells[model, explainer, metric].status == ("pending" if applied else "n/a")
    left_out = {names[1] for names, cell in cells.items() if "left out" in cell.reason}
    assert left_out == {"anchors", "lime", "occlusion", "rise"}
    assert "dear of lime" in caplog.text
    assert "dear of lime" in results.manifest.settings["left out, as costly pairs"]


def test_a_costly_pair_runs_only_when_both_are_named(model, tmp_path, monkeypatch):
    available = registry.available
    monkeypatch.setattr(
        registry, "available", lambda kind: ["dear"] if kind == "metric" else available(kind)
    )
    keys = {"out": tmp_path, "models": [model], "explainers": ["rise:samples=4"], "limit": 2}
    row = capsx.benchmark(**keys).rows[0]
    assert row["status"] == "n/a" and "left out" in row["reason"]
    assert "left out as a costly pair" in (tmp_path / "report.html").read_text()
    assert capsx.benchmark(**keys, metrics=["dear"]).rows[0]["status"] == "ok"


def test_a_sanity_check_is_never_left_out(tmp_path):
    class Dear(registry.load("metric", "class-sensitivity")):
        costly = True

    capsx.register("metric", "dear", Dear)
    cells = capsx.benchmark(out=tmp_path, architectures=["dr"], dry_run=True).cells
    checks = [c for c in cells if c.explainer.label == "lime" and c.metric.sanity_limit]
    assert {"dear", "class-sensitivity", "model-sensitivity"} <= {c.metric.label for c in checks}
    assert {cell.status for cell in checks} == {"pending"}
