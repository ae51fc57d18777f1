"""Run the model on the images that a study's report shows, and hand them over a batch at a time."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from capsx.api.passes import BATCH_SIZE
from capsx.core import CapsxError, Dataset
from capsx.runtime.atomic_files import make_folder
from capsx.runtime.output_folders import OutputFolder
from capsx.runtime.progress import progress_bar
from capsx.study.ranking.examples import chosen_method, close_up, own_examples, own_maps
from capsx.study.ranking.page import PageData
from capsx.study.ranking.pictures import COLUMNS
from capsx.study.ranking.report import RankingReport, output_names
from capsx.study.ranking.study import Study


def ranking_folder(
    out: str | os.PathLike[str], data: Dataset, with_morph: bool, morph_ends: Iterable[object] = ()
) -> OutputFolder:
    """The folder for a study of `data`, refused if its files would replace any but their like."""
    given = itertools.chain(map(data.path, range(len(data))), morph_ends)
    inputs = (file for file in given if isinstance(file, str | os.PathLike))
    folder = OutputFolder(out, "rank", inputs).check(output_names(data.classes, with_morph))
    make_folder(folder.path)
    return folder


def write_study(
    study: Study,
    out: Path,
    classes: Sequence[int],
    notes: Sequence[str],
    page_images: int,
    links: Mapping[str, str],
) -> None:
    """`classes` get a figure each, and the first of them the close-up."""
    scorers, report = study.scorers, RankingReport(study, out)
    report.write_numbers()
    for name, title, indices in (
        ("label-errors", "Likely label errors", study.suspects),
        ("ambiguous", "Ambiguous images", study.ambiguous),
    ):
        head = own_examples(scorers, study, indices[:COLUMNS]) if len(indices) else None
        report.write_list(name, title, indices, head)
    for label in classes:
        report.write_class(label, own_examples(scorers, study, study.sampled(label, COLUMNS)))
    typical = study.typical(classes[0])
    close = close_up(scorers.model_of(typical), study.data, typical)
    if close:
        report.write_close_up(close)

    try:
        method = chosen_method(study.model, study.data)
    except CapsxError as error:
        method, notes = None, [*notes, f"The cards have no maps. {error}"]
    report.write_page(_filled_page(study, method, page_images), classes[0], notes, links)


def _filled_page(study: Study, method: str | None, most_images: int) -> PageData:
    page = PageData(study, method, most_images)
    selected = page.selection.all
    with progress_bar("Drawing", len(selected)) as update:
        for start in range(0, len(selected), BATCH_SIZE):
            indices = selected[start : start + BATCH_SIZE]
            shown = own_examples(study.scorers, study, indices)
            page.add(shown, own_maps(study.scorers, study, shown, method) if method else None)
            update(start + len(indices))
    return page
