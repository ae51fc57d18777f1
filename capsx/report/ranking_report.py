"""The files of the ranking study: a CSV and a figure for each analysis, and the page."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from capsx.data import duplicate_report
from capsx.report import ranking_charts as charts
from capsx.report import ranking_pictures as pictures
from capsx.report import ranking_rows as rows
from capsx.report.csv_files import write_csv
from capsx.report.drawing import data_uri, figure_bytes
from capsx.report.pages import write_page
from capsx.report.ranking_page import PageData
from capsx.runtime.atomic_files import write_file
from capsx.study.ranked_images import RankedImages
from capsx.study.values import CloseUp, Examples

#: Of the page's 20 MB, its charts may take this much.
_CHART_BYTES = 3_500_000


def output_names(classes: Sequence[str], with_morph: bool) -> list[str]:
    """Every file that a report on these classes may have."""
    stems = ["runners-up", "calibration", "length-ssim", "correlations", "capsules", "sweep"]
    stems += ["label-errors", "ambiguous", *(["morph"] if with_morph else [])]
    stems += [_class_stem(label, name) for label, name in enumerate(classes)]
    pairs = (f"{stem}.{suffix}" for stem in stems for suffix in ("csv", "png"))
    return ["report.html", "ranking.csv", "duplicates.csv", *pairs]


def _class_stem(label: int, name: str) -> str:
    # The number keeps apart names that differ only in case or in what a file name cannot hold.
    return f"classes/{label}-" + re.sub(r"\W+", "_", name)[:40]


class RankingReport:
    """Writes each part as it is handed over, so that no images are kept. The page comes last."""

    def __init__(self, study: RankedImages, out: Path) -> None:
        self._study, self._out = study, out
        self._page_figures: list[tuple[str, str]] = []
        self._page_room = _CHART_BYTES

    def write_numbers(self) -> None:
        """ranking.csv, and every analysis of the whole data set."""
        study = self._study
        write_csv(self._out / "ranking.csv", study.rows())
        if study.duplicates:
            write_csv(
                self._out / "duplicates.csv", study.duplicates.rows(), duplicate_report.COLUMNS
            )
        self._write("runners-up", rows.runners_up(study), charts.runners_up_figure(study))
        if study.morph:
            figure = pictures.morph_figure(study.morph, study.classes)
            caption = "Both lengths along the morph."
            self._write("morph", rows.morph(study.morph, study.classes), figure, caption)
        figure = charts.calibration_figure(study)
        caption = "Length as a probability, one class against the rest."
        self._write("calibration", rows.calibration(study), figure, caption)
        if study.decodes:
            figure, caption = charts.ssim_figure(study), "Length against decoding quality."
            self._write("length-ssim", rows.lengths_and_ssim(study), figure, caption)
            figure, caption = charts.correlations_figure(study), "The same, by class."
            self._write("correlations", rows.correlations(study), figure, caption)

    def write_list(self, name: str, title: str, indices: np.ndarray, head: Examples | None) -> None:
        """A list of images, which may be empty, and a figure of those at its head."""
        columns = list(next(self._study.rows()))
        write_csv(self._out / f"{name}.csv", self._study.rows(indices), columns)
        if head:
            figure = pictures.decodings_figure(self._study, head, title)
            write_file(self._out / f"{name}.png", figure_bytes(figure))

    def write_class(self, label: int, examples: Examples) -> None:
        name = _class_stem(label, self._study.classes[label])
        figure = pictures.class_figure(self._study, label, examples)
        self._write(name, self._study.rows(examples.indices), figure)

    def write_close_up(self, close: CloseUp) -> None:
        classes = self._study.classes
        figure = charts.capsules_figure(close, classes)
        caption = f"The class capsules of the most typical {classes[close.label]}."
        self._write("capsules", rows.capsules(close, classes), figure, caption)
        if close.sweep is not None:
            figure = pictures.sweep_figure(close, classes)
            self._write("sweep", rows.sweep(close), figure, "What each dimension encodes.")

    def write_page(
        self, page: PageData, first_class: int, notes: Sequence[str], links: Mapping[str, str]
    ) -> None:
        write_page(
            self._out / "report.html",
            "ranking.html",
            title=f"{self._study.data.name}, ranked by capsule length",
            warnings=notes,
            links=links,
            summary=rows.summary(self._study),
            figures=self._page_figures,
            data=page.for_script(first_class),
        )

    def _write(self, name: str, table: rows.Rows, figure: Figure, caption: str = "") -> None:
        """A figure that has a caption also goes on the page, while there is room."""
        write_csv(self._out / f"{name}.csv", table)
        content = figure_bytes(figure)
        write_file(self._out / f"{name}.png", content)
        source = data_uri(content)
        if caption and len(source) < self._page_room:
            self._page_figures.append((caption, source))
            self._page_room -= len(source)
