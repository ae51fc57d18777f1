"""Everything that the ranking study writes: each analysis as a CSV and a figure, and the page."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from capsx.report import ranking_charts as charts
from capsx.report.csv_files import write_csv
from capsx.report.drawing import data_uri, figure_bytes
from capsx.report.pages import write_page
from capsx.report.ranking_page import page_data
from capsx.report.ranking_pictures import (
    COLUMNS,
    class_figure,
    decodings_figure,
    morph_figure,
    sweep_figure,
)
from capsx.runtime.atomic_files import write_file
from capsx.study.examples import OFFSETS, CloseUp, close_up, why_no_caps_cam
from capsx.study.morph import Morph
from capsx.study.ranking import AMBIGUOUS_LENGTHS, CLOSE_CALL, Study

_CHART_BYTES = 3_500_000


@dataclass
class _Analysis:
    name: str
    figure: Figure | None
    rows: Iterable[dict[str, Any]]
    caption: str | None = None  #: if the page shows the figure
    columns: Sequence[str] = ()


def write_study(
    study: Study, out: Path, classes: Sequence[int], notes: Sequence[str], page_images: int
) -> None:
    """`classes` get a figure each, and the first of them the close-ups."""
    write_csv(out / "ranking.csv", study.rows())
    shown, room = [], _CHART_BYTES
    for analysis in _analyses(study, classes):
        write_csv(out / f"{analysis.name}.csv", analysis.rows, analysis.columns)
        if analysis.figure:
            content = figure_bytes(analysis.figure)
            write_file(out / f"{analysis.name}.png", content)
            if analysis.caption and len(content) * 4 / 3 < room:
                shown.append((analysis.caption, data_uri(content)))
                room -= len(shown[-1][1])
    no_maps = why_no_caps_cam(study)
    write_page(
        out / "report.html",
        "ranking.html",
        title=f"{study.data.name}, ranked by capsule length",
        warnings=[*notes, *filter(None, [no_maps])],
        summary=summary(study),
        figures=shown,
        data=page_data(study, no_maps is None, classes[0], page_images),
    )


def summary(study: Study) -> list[str]:
    (close, within), (low, high) = study.close_calls, AMBIGUOUS_LENGTHS
    after = (
        f", and {study.calibrated.ece:.3f} after isotonic calibration" if study.calibrated else ""
    )
    lines = [
        f"{len(study.labels):,} images; accuracy {study.accuracy:.2%}.",
        f"Expected calibration error: {study.calibration.ece:.3f}{after}.",
        f"{len(study.suspects):,} images have a longer rival; {len(study.ambiguous):,} are ambiguous.",
        f"{close:,} have two lengths within {CLOSE_CALL}; in {within:,} both are {low} to {high}.",
    ]
    if not np.isnan(study.correlation):
        lines.insert(1, f"Correlation of length with SSIM: {study.correlation:.2f}.")
    return lines


def _analyses(study: Study, classes: Sequence[int]) -> Iterator[_Analysis]:
    columns = list(next(study.rows()))
    for name, title, indices in (
        ("label-errors", "Likely label errors", study.suspects),
        ("ambiguous", "Ambiguous images", study.ambiguous),
    ):
        figure = decodings_figure(study, indices[:COLUMNS], title) if len(indices) else None
        yield _Analysis(name, figure, study.rows(indices), columns=columns)
    for label in classes:
        # The number keeps apart names that differ only in case or in what a file name cannot hold.
        name = f"classes/{label}-" + re.sub(r"\W+", "_", study.classes[label])[:40]
        yield _Analysis(name, class_figure(study, label), study.rows(study.sampled(label, COLUMNS)))

    cells = (
        {
            "label": study.classes[row],
            "rival": study.classes[column],
            "count": study.runners_up[row, column],
        }
        for row, column in np.argwhere(study.runners_up)
    )
    yield _Analysis("runners-up", charts.runners_up_figure(study), cells)
    if study.morph:
        figure, caption = morph_figure(study.morph, study.classes), "Both lengths along the morph."
        yield _Analysis("morph", figure, _morph_rows(study.morph, study.classes), caption)
    caption = "Length as a probability, one class against the rest."
    yield _Analysis(
        "calibration", charts.calibration_figure(study), _calibration_rows(study), caption
    )
    if study.decodes:
        pairs = ({key: row[key] for key in ("index", "length", "ssim")} for row in study.rows())
        yield _Analysis(
            "length-ssim", charts.ssim_figure(study), pairs, "Length against decoding quality."
        )
        by_class = zip(study.classes, study.counts, study.correlations.values(), strict=False)
        named = [*by_class, ("(all)", len(study.labels), study.correlation)]
        rows = (dict(zip(("label", "images", "pearson_r"), row, strict=True)) for row in named)
        yield _Analysis(
            "correlations", charts.correlations_figure(study), rows, "The same, by class."
        )
    if close := close_up(study, study.typical(classes[0])):
        yield from _close_ups(close, study.classes)


def _close_ups(close: CloseUp, classes: Sequence[str]) -> Iterator[_Analysis]:
    rows: Iterable[dict[str, Any]] = (
        {
            "class": name,
            "labelled": place == close.label,
            **{f"d{d}": v for d, v in enumerate(vector)},
        }
        for place, (name, vector) in enumerate(zip(classes, close.capsules.tolist(), strict=True))
    )
    caption = f"The class capsules of the most typical {classes[close.label]}."
    yield _Analysis("capsules", charts.capsules_figure(close, classes), rows, caption)
    if close.sweep is not None:
        rows = (
            {"dimension": dimension, "offset": offset, "mean_pixel_change": change}
            for dimension, row in enumerate(close.changes().tolist())
            for offset, change in zip(OFFSETS, row, strict=True)
        )
        yield _Analysis("sweep", sweep_figure(close, classes), rows, "What each dimension encodes.")


def _calibration_rows(study: Study) -> Iterator[dict[str, Any]]:
    for name, curve in (("length", study.calibration), ("isotonic", study.calibrated)):
        if curve:
            errors = {"ece": curve.ece, "ece_one_against_rest": curve.ece_one_against_rest}
            for predicted, observed, count in zip(
                curve.predicted, curve.observed, curve.counts, strict=True
            ):
                yield {
                    "curve": name,
                    "predicted": predicted,
                    "observed": observed,
                    "capsules": count,
                    **errors,
                }


def _morph_rows(morph: Morph, classes: Sequence[str]) -> Iterator[dict[str, Any]]:
    for frame in range(len(morph.frames)):
        for side, label in enumerate(morph.classes):
            length, jump = float(morph.lengths[frame, side]), bool(morph.jumps[frame, side])
            yield {"frame": frame + 1, "class": classes[label], "length": length, "jump": jump}
