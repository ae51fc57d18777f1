import math

import pytest
from support.made_up_runs import made_up, subject

from capsx.core import CapsxError
from capsx.runner.report import charts, tables, terminal
from capsx.runner.report import files as benchmark_report
from capsx.runner.report.display_names import DisplayNames, with_names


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
    assert table.note == "On scans, the models share 15 images."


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


def test_a_number_has_three_digits_after_rounding():
    values = (0.99999, 1, 0.9994, 99.97, 0.00041, -12.34)
    assert list(map(tables.number, values)) == ["1.00", "1.00", "0.999", "100", "0.000", "-12.3"]
