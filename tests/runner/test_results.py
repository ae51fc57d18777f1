import numpy as np
import pytest
import scipy.stats
import torch
from support.helpers import close, read_csv

import capsx
from capsx.core import ArrayDataset
from capsx.stats.means import estimate

CONTROLS = {"random", "centre", "ink", "constant", "borrowed"}


def test_a_cell_is_the_class_balanced_mean_over_correct_images(
    cli, checkpoint, model, digits, tmp_path
):
    result = cli(
        *(
            "benchmark",
            "--model",
            checkpoint,
            "--explainer",
            "caps-cam:top_z=3",
            "--metric",
            "aopc",
        ),
        *(
            "--protocol",
            "default",
            "--protocol",
            "paper",
            "--limit",
            35,
            "--seed",
            2,
            "--out",
            tmp_path,
        ),
    )
    assert result.status == 0 and "caps-cam:top_z=3" in result.out
    rows, values = read_csv(tmp_path / "results.csv"), read_csv(tmp_path / "values.csv")
    assert {row["explainer"] for row in rows} == {"caps-cam:top_z=3", *CONTROLS}
    for row in rows[:2]:
        mine = [
            v
            for v in values
            if (v["explainer"], v["protocol"]) == (row["explainer"], row["protocol"])
        ]
        images, labels = digits.batch([int(value["index"]) for value in mine])
        explained = capsx.explain(model, images, "caps-cam", top_z=3)
        assert torch.equal(explained.targets, labels) and (row["status"], row["n"]) == ("ok", "35")
        direct = capsx.evaluate(model, images, explained, "aopc", row["protocol"], seed=2)
        close([float(value["value"]) for value in mine], direct, 1e-3)
        balanced = np.mean([direct[labels == label].mean() for label in labels.unique()])
        assert float(row["ci_low"]) < float(row["mean"]) == pytest.approx(balanced, rel=1e-3)

    images, labels = digits.batch(range(len(digits)))
    (described,) = read_csv(tmp_path / "models.csv")
    assert float(described["accuracy"]) == pytest.approx(
        (model(images).argmax(1) == labels).float().mean()
    )
    page = (tmp_path / "report.html").read_text()
    assert all(
        words in page for words in ("Misclassified images", "Perturbation curves", "<b>paper</b>")
    )
    assert 'src="http' not in page


def test_the_interval_of_one_class_is_near_scipys_bootstrap():
    values = np.random.default_rng(1).exponential(size=200)
    ours = estimate(values, np.zeros(200))
    plain, for_skew = (
        scipy.stats.bootstrap((values,), np.mean, method=method, rng=0).confidence_interval
        for method in ("percentile", "BCa")
    )
    assert (ours.low, ours.high) == pytest.approx((plain.low, for_skew.high), abs=0.015)


def test_a_model_near_chance_is_warned_of(model, digits, tmp_path):
    shuffled = ArrayDataset(digits.images, digits.labels.roll(5), digits.classes)
    with pytest.warns(capsx.CapsxWarning, match="near chance"):
        capsx.benchmark(
            out=tmp_path, models=[model], datasets=[shuffled], explainers=[], metrics=["density"]
        )
    assert "near chance" in (tmp_path / "report.html").read_text()


def test_users_text_stays_text(model, digits, tmp_path):
    name = "=cmd|<script>$\\x$_&"
    model.classes = [name, *"123456789"]
    capsx.benchmark(
        out=tmp_path, models={name: model}, explainers=[], metrics=["density"], limit=10
    )
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert read_csv(tmp_path / "results.csv")[0]["model"] == f"'{name}"
    assert f"'{name}" in {row["label"] for row in read_csv(tmp_path / "values.csv")}
    assert r"\$\textbackslash{}x\$\_\&" in (tmp_path / "tables.tex").read_text()
    assert r"=cmd\|\<script\>" in (tmp_path / "tables.md").read_text()


def test_metrics_and_protocols_share_their_forward_passes(model, tmp_path, no_figures):
    def passes(name, **keys):
        seen = []
        with model.register_forward_hook(lambda _, images, scores: seen.append(len(scores))):
            capsx.benchmark(out=tmp_path / name, models=[model], explainers=[], limit=8, **keys)
        return sum(seen)

    few = passes("few", metrics=["aopc", "average-drop"])
    metrics = ["aopc", "average-drop", "average-increase", "density"]
    assert passes("many", metrics=metrics) == few
    # The second protocol scales maps its own way, which costs each control one pass at most.
    assert few < passes("both", metrics=metrics, protocols=["default", "paper"]) <= few + 4 * 8
