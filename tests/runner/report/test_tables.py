import math

import numpy as np
import pytest
import torch
from scipy import stats
from support.helpers import read_csv
from support.made_up_runs import made_up, subject

from capsx.core import CapsxError
from capsx.runner.report import charts, tables, terminal
from capsx.runner.report import files as benchmark_report
from capsx.runner.report.display_names import DisplayNames, with_names
from capsx.runner.results.aggregation import COUNTS_IMAGES
from capsx.runner.results.records import Record


def by_index(model, explainer, metric, index):
    return math.nan if metric == "localisation" and index % 3 == 2 else index / 100


def test_balanced_accuracy_and_the_majority_stand_beside_accuracy():
    old = subject("old", range(9), balanced_accuracy=None, majority_share=None)
    table = tables.models_table(made_up([subject("dr", range(9)), old], ["a"], ["m"], by_index))
    assert table.headings[4:7] == ["balanced accuracy %", "accuracy %", "majority %"]
    assert [row[4:7] for row in table.rows] == [["75.0", "80.0", "56.0"], ["", "80.0", ""]]
    assert "does not hold the balanced accuracy" in table.note


def test_absent_and_rare_classes_and_empty_masks_are_pointed_out():
    model = subject("dr", [*range(0, 30, 3), 1, 4, *range(2, 20, 3)])
    results = made_up([model], ["a"], ["deletion", "localisation"], by_index)
    (table,) = tables.overview_tables(results, model)
    assert table.note == (
        "For deletion: 18 images, only a few of class malignant (2). "
        "For localisation: 12 images, none of class normal, only a few of class malignant (2), "
        "6 more left out for an empty mask."
    )
    assert table.note in terminal.summary(results)


def test_models_stand_side_by_side_on_shared_images():
    models = [subject("dr", range(30)), subject("cnn", range(15, 60))]
    results = made_up(models, ["a"], ["insertion"], by_index)
    table = tables.paper_table(results, results.manifest.metrics[0])
    assert [row[2] for row in table.rows] == ["0.220", "0.220"]
    assert table.note.startswith(
        "On scans, the models share 15 images. A model is scored on up to 45 "
    )


def test_display_names_reach_the_page_and_charts_but_not_the_csv_files(tmp_path, no_figures):
    names = {"scans": "<BUSI>", "dr": "CapsNet", "grad-cam": "Grad-CAM", "insertion": "Ins."}
    model = subject("dr", range(9))
    results = made_up([model], ["grad-cam", "random"], ["insertion"], by_index, names)
    benchmark_report.write(results, tmp_path, versus="grad-cam")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "CapsNet on &lt;BUSI&gt;" in page and "from Grad-CAM" in page
    assert not any(label in page for label in ("scans", "grad-cam", "insertion"))
    assert "scans,dr,grad-cam,insertion" in (tmp_path / "results.csv").read_text(encoding="utf-8")
    figure = charts.cost_figure(results, model)
    assert figure.axes[0].get_title() == "Ins. ↑ (default)"
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["Grad-CAM", "random"]


def test_a_plugins_name_serves_it_with_options_and_keeps_variants_apart():
    explainers = ["cam:z=2", "cam:z=4", "lime:samples=8"]
    model = subject(
        "net:depth=2/em/seed1", range(9), architecture="net:depth=2", router="em", seed=1
    )
    given = {"cam": "CAM", "lime": "LIME", "net": "Net", "em": "EM"}
    results = made_up([model], explainers, ["m"], by_index, given)
    names = DisplayNames(results)
    assert [names(label) for label in explainers] == ["CAM (z=2)", "CAM (z=4)", "LIME"]
    assert names.model(model) == "Net/EM/seed1"
    assert with_names(results.manifest, {"lime": "Lime"}).names == given | {"lime": "Lime"}
    with pytest.raises(CapsxError, match="Did you mean 'lime'"):
        with_names(results.manifest, {"lme": "LIME"})


def test_a_name_may_give_its_options_in_any_order():
    results = made_up([subject("dr", range(9))], ["cam:a=1,b=2"], ["m"], by_index)
    assert with_names(results.manifest, {"cam:b=2,a=1": "CAM"}).names == {"cam:a=1,b=2": "CAM"}


def written(results, folder, versus=None):
    """The text of each of a run's reports."""
    benchmark_report.write(results, folder, versus)
    files = ["report.html", "tables.md", "tables.tex", "table.tex", "models.csv"]
    texts = [(folder / name).read_text(encoding="utf-8") for name in files]
    return [" ".join(text.split()) for text in (*texts, terminal.summary(results))]


def test_every_interval_counts_patients(tmp_path, no_figures):
    # In mirrored pairs, since Student's interval is the reference only where there is no skew.
    of_patient = 0.2 + np.outer(np.random.default_rng(0).normal(size=6), [1, -1]).ravel()

    def model(name, images):  # all of one class, and four from each patient
        return subject(name, [3 * i for i in images], group_ids=[i // 4 for i in images])

    def value(model, explainer, metric, index):
        return of_patient[index // 12] if explainer == "a" else 0.0

    results = made_up([model("dr", range(48)), model("cnn", range(32))], ["a", "ink"], ["m"], value)
    own, shared = (stats.ttest_1samp(of_patient[:n], 0).confidence_interval() for n in (12, 8))
    row = results.rows[0]
    for name, expected in (("ci", own), ("difference", own), ("shared_ci", shared)):
        assert (row[f"{name}_low"], row[f"{name}_high"]) == pytest.approx(expected, abs=1e-6)
    assert (row["n"], row["units"], row["shared_units"]) == (48, 12, 8)
    page, markdown, latex, journal, _, shown = written(results, tmp_path, versus="ink")
    assert float(read_csv(tmp_path / "versus.csv")[0]["difference_low"]) == pytest.approx(own.low)
    assert f"[{shared.low:.3f}, {shared.high:.3f}]" in journal and "8 independent units" in journal
    assert all("12 independent units" in text for text in (page, markdown, latex, shown))
    assert COUNTS_IMAGES not in page


def test_routers_are_compared_over_patients():
    def verdict(**units):
        places, models, files = torch.arange(100), [], {}
        for router, wrong in (("em", 0), ("uniform", 20)):
            files[router] = Record({"labels": places * 0, "correct": places >= wrong, **units})
            trained = {"architecture": "dr", "router": router, "checkpoint": "file"}
            models.append(subject(router, [0], answers=router, **trained))
        return made_up(models, [], [], by_index, files=files).routers[0].against_uniform.verdict

    assert verdict() == "better, on one seed"
    assert verdict(group_ids=torch.arange(100) // 10) == "no clear difference"


def test_every_report_has_a_models_notes_and_says_if_it_counts_images(tmp_path, no_figures):
    note = "Its 7 training images are included."
    results = made_up([subject("dr", range(9), notes=[note])], ["a"], ["m"], by_index)
    assert all(note in text and COUNTS_IMAGES in text for text in written(results, tmp_path))


def test_a_failed_check_is_never_green_bold_or_better(tmp_path, no_figures):
    def value(model, explainer, metric, index):
        return {"a": 0.85, "b": 0.95, "ink": 1.0}[explainer] - index / 1000

    model = subject("dr", range(12))
    results = made_up([model], ["a", "b", "ink"], ["model-sensitivity"], value)
    page, _, _, journal, _, shown = written(results, tmp_path, versus="b")
    assert 'class="better"' not in page and "better than" not in page + shown
    assert r"\textbf" not in journal and journal.count(r"\dagger") == 3
    rows = read_csv(tmp_path / "results.csv")[:2] + read_csv(tmp_path / "versus.csv")
    assert {row["verdict"] for row in rows} == {"fails the check"}
    assert charts.cost_figure(results, model) is None


def test_a_number_has_three_digits_after_rounding():
    values = (0.99999, 1, 0.9994, 99.97, 0.00041, -12.34)
    assert list(map(tables.number, values)) == ["1.00", "1.00", "0.999", "100", "0.000", "-12.3"]
