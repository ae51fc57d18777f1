import shutil
from pathlib import Path

import pytest
import torch

import capsx
from capsx.core import ArrayDataset
from capsx.runner.report import charts

RELEASED_RUN = Path(__file__).parents[2] / "format-1" / "run"


def test_report_takes_display_names_and_refuses_unknown_ones(cli, refused, tmp_path, no_figures):
    folder = shutil.copytree(RELEASED_RUN, tmp_path / "run")
    result = cli("report", folder, "--name", "random=Noise & co", "--name", "ink=Ink")
    assert result.status == 0 and "Noise & co (control)" in result.out
    assert r"\textit{Noise \& co}" in (folder / "table.tex").read_text(encoding="utf-8")
    assert "Noise &amp; co" in (folder / "report.html").read_text(encoding="utf-8")
    assert "Did you mean 'random'" in refused("report", folder, "--name", "randm=Noise")
    with pytest.raises(capsx.CapsxError, match="must be text"):
        capsx.write_report(folder, names={"random": " "})


def test_a_released_run_says_what_a_conclusion_needs(cli, tmp_path, no_figures):
    folder = shutil.copytree(RELEASED_RUN, tmp_path / "run")
    printed = cli("report", folder).out
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert printed.startswith("Conclusion for ")
    for text in (printed, page):
        assert "This run cannot recommend an explainer." in text
        assert "Add the metric relevance-gain" in text and "Uniform noise." in text


class InkMasked(ArrayDataset):
    def mask(self, index):
        return self.images[index, 0] > 0.5


def test_the_gallery_outlines_true_masks(model, digits, tmp_path, no_figures):
    images, labels = digits.batch(range(12))
    data = InkMasked(images, labels, digits.classes)
    results = capsx.benchmark(
        out=tmp_path, models=[model], datasets=[data], explainers=[], metrics=["density"]
    )
    (subject,) = results.manifest.subjects
    gallery = results.gallery(subject, "correct")
    assert torch.equal(gallery.masks, gallery.images[:, 0] > 0.5)
    (figure,) = charts.gallery_figures(results, subject, "correct")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["true mask"]
