"""The files of the ranking study: a CSV and a figure for each analysis, and the page."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from capsx.core import Dataset, input_noun
from capsx.data.splits import duplicate_report
from capsx.drawing.csv_files import write_csv
from capsx.drawing.figures import data_uri, figure_bytes
from capsx.drawing.pages import write_page
from capsx.drawing.paper.folder import write_methods, write_table
from capsx.drawing.tables import Table
from capsx.runtime.atomic_files import make_folder, write_file
from capsx.runtime.output_folders import OutputFolder
from capsx.runtime.progress import tracked
from capsx.study.methods.analyses import ranking_words
from capsx.study.methods.scoring import study_methods
from capsx.study.provenance import provenance
from capsx.study.ranking import charts, pictures, rows
from capsx.study.ranking.card_pictures import CardPictures
from capsx.study.ranking.examples import CloseUp, Examples, close_up, examples
from capsx.study.ranking.page import PageData
from capsx.study.ranking.study import Study
from capsx.study.ranking.tiles import colour_bar

#: Of the page's 20 MB, its charts may take this much.
_CHART_BYTES = 3_500_000
_MOST_DUPLICATES = 200
_MOST_TABLED_CLASSES = 100
#: For the figures that go on the page.
_CAPTIONS = {
    "morph": (
        "A morph is a series of images from one class to another. A jump is a step at which a "
        "length changes sharply."
    ),
    "calibration": (
        "Is a length a probability? Every capsule of every image is put in one of ten bins by its "
        "length. ECE, the expected calibration error, is a curve's mean distance from the dotted "
        "line, weighted by the bins' sizes; 0 is best."
    ),
    "length-ssim": (
        "Are typical images decoded better? SSIM is how alike an image and its decoding are, 1 if "
        "they are equal. r is Pearson's correlation, from -1 to 1."
    ),
    "correlations": "That correlation of length with SSIM, within each class.",
    "capsules": (
        "The class capsules of one class's most typical image, a row for each. Masking zeroes all "
        "but the label's, which is what the decoder is given."
    ),
    "sweep": (
        "What each dimension of that capsule encodes: a row adds the amounts at the top to one "
        "dimension, and decodes the result."
    ),
}


def ranking_folder(
    out: str | os.PathLike[str], data: Dataset, with_morph: bool, morph_ends: Iterable[object] = ()
) -> OutputFolder:
    """The folder for a study of `data`, refused if its files would replace any but their like."""
    given = itertools.chain(map(data.path, range(len(data))), morph_ends)
    inputs = (file for file in given if isinstance(file, str | os.PathLike))
    folder = OutputFolder(out, "rank", inputs).check(_output_names(data.classes, with_morph))
    make_folder(folder.path)
    return folder


def write_study(
    study: Study,
    out: Path,
    classes: Sequence[int],
    notes: Sequence[str],
    cards: CardPictures,
    links: Mapping[str, str],
) -> None:
    """`classes` get a figure each, and the first of them the close-up."""
    scorers, report = study.scorers, RankingReport(study, out)
    report.write_numbers()
    for name, title, indices in (
        ("label-errors", "Likely label errors", study.suspect_entries),
        ("ambiguous", "Ambiguous images", study.entries.ambiguous),
    ):
        head = examples(scorers, study, indices[: pictures.COLUMNS]) if len(indices) else None
        report.write_list(name, title, indices, head)
    for label in tracked(classes, "Drawing classes"):
        report.write_class(
            label, examples(scorers, study, study.entries.sampled(label, pictures.COLUMNS))
        )
    typical = study.typical(classes[0])
    close = close_up(scorers.model_of(typical), study.data, typical, classes[0])
    if close:
        report.write_close_up(close)

    measured = ranking_words(study.decodes, cards.method, input_noun(study.model.num_axes))
    write_methods(
        out, study_methods([scorers], study.data, study.group_ids, study.seen_note, measured)
    )
    report.write_page(PageData(study, cards), classes[0], [*notes, *cards.notes], links)


def _duplicates_table(study: Study) -> Table | None:
    copies = list(study.duplicates.rows()) if study.duplicates else []
    if not copies:
        return None
    columns = [name for name in duplicate_report.COLUMNS if any(row[name] for row in copies)]
    listed = (row for row in copies if row["picture"] <= _MOST_DUPLICATES)
    return Table(
        "Pictures that occur more than once",
        [name.replace("_", " ") for name in columns],
        [["" if row[name] is None else str(row[name]) for name in columns] for row in listed],
        note=f"At most {_MOST_DUPLICATES} pictures are listed here. duplicates.csv has them all.",
    )


def _runners_up_table(study: Study) -> Table:
    counts = zip(study.classes, study.runners_up.tolist(), strict=True)
    title = "How often each class (column) is the strongest rival of the labelled class (row)"
    return Table(title, ["Label", *study.classes], [[name, *map(str, row)] for name, row in counts])


def _output_names(classes: Sequence[str], with_morph: bool) -> list[str]:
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

    def __init__(self, study: Study, out: Path) -> None:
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
        if len(study.classes) <= _MOST_TABLED_CLASSES:
            table = _runners_up_table(study)
            write_table(self._out, "runners-up", table.title, table.html())
        if study.morph:
            figure = pictures.morph_figure(study.morph, study.classes)
            self._write("morph", rows.morph(study.morph, study.classes), figure)
        figure = charts.calibration_figure(study)
        self._write("calibration", rows.calibration(study), figure)
        if study.decodes:
            figure = charts.ssim_figure(study)
            self._write("length-ssim", rows.lengths_and_ssim(study), figure)
            figure = charts.correlations_figure(study)
            self._write("correlations", rows.correlations(study), figure)

    def write_list(self, name: str, title: str, indices: np.ndarray, head: Examples | None) -> None:
        """A list of images, which may be empty, and a figure of those at its head."""
        columns = list(next(self._study.rows()))
        write_csv(self._out / f"{name}.csv", self._study.entry_rows(indices), columns)
        if head:
            figure = pictures.decodings_figure(self._study, head, title)
            write_file(self._out / f"{name}.png", figure_bytes(figure))

    def write_class(self, label: int, shown: Examples) -> None:
        name = _class_stem(label, self._study.classes[label])
        figure = pictures.class_figure(self._study, label, shown)
        self._write(name, self._study.entry_rows(shown.indices), figure)

    def write_close_up(self, close: CloseUp) -> None:
        classes = self._study.classes
        figure = charts.capsules_figure(close, classes)
        self._write("capsules", rows.capsules(close, classes), figure)
        if close.sweep is not None:
            figure = pictures.sweep_figure(close, classes)
            self._write("sweep", rows.sweep(close), figure)

    def write_page(
        self, page: PageData, first_class: int, notes: Sequence[str], links: Mapping[str, str]
    ) -> None:
        write_page(
            self._out / "report.html",
            Path(__file__).parent / "templates/ranking.html",
            title=f"{self._study.data.name}, ranked by capsule length",
            about=provenance(self._study.scorers.models, self._study.data),
            warnings=notes,
            links=links,
            summary=rows.explained_summary(self._study),
            duplicates=_duplicates_table(self._study),
            decodes=self._study.decodes,
            has_thresholds=self._study.entries.threshold is not None,
            has_folds=self._study.folds is not None,
            method=page.method,
            colour_bar=colour_bar(),
            figures=self._page_figures,
            data=page.for_script(first_class),
        )

    def _write(self, name: str, table: rows.Rows, figure: Figure) -> None:
        """A figure that has a caption also goes on the page, while there is room."""
        write_csv(self._out / f"{name}.csv", table)
        content = figure_bytes(figure)
        write_file(self._out / f"{name}.png", content)
        source, caption = data_uri(content), _CAPTIONS.get(name)
        if caption and len(source) < self._page_room:
            self._page_figures.append((caption, source))
            self._page_room -= len(source)
