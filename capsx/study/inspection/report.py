"""An inspection's page and its JSON file. Each section has a template, and its values here."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from capsx.drawing.pages import embedded, write_page
from capsx.runtime.atomic_files import write_file
from capsx.stats.classification import Classification
from capsx.study.inspection import charts, text
from capsx.study.inspection.capsule_types_section import capsule_types_section
from capsx.study.inspection.duplicate_conflicts import Duplicates
from capsx.study.inspection.result import Inspection
from capsx.study.inspection.robustness_section import robustness_section
from capsx.study.inspection.routing_sections import routing_sections
from capsx.study.inspection.shortcut_section import shortcut_section

PAGE, NUMBERS = "report.html", "inspect.json"
_MOST_CLASSES_IN_A_TABLE = 30
_MOST_MISTAKES, _MOST_PICTURES, _MOST_COPIES = 10, 200, 10


def write_inspection(inspection: Inspection, out: Path) -> None:
    write_file(out / NUMBERS, json.dumps(inspection.to_dict(), indent=1, allow_nan=False))
    sections = {"classification": _classification_section(inspection)}
    sections |= routing_sections(inspection)
    if inspection.capsule_types:
        sections["capsule_types"] = capsule_types_section(inspection.capsule_types)
    if inspection.robustness:
        sections["robustness"] = robustness_section(inspection.robustness)
    if inspection.shortcut:
        sections["shortcut"] = shortcut_section(inspection.shortcut)
    if inspection.duplicates:
        sections["duplicates"] = _duplicates_section(inspection.duplicates)
    write_page(
        out / PAGE,
        Path(__file__).parent / "templates/inspection.html",
        title=f"{inspection.model} on {inspection.dataset}: capsx inspect",
        warnings=inspection.warnings,
        sections=sections,
    )


def _classification_section(inspection: Inspection) -> dict[str, Any]:
    figures = inspection.classification
    fits_a_table = len(figures.classes) <= _MOST_CLASSES_IN_A_TABLE
    return {
        "figures": figures,
        "conclusion": " ".join(text.classification_conclusion(figures)),
        "overall": {"Images": text.scored_images(inspection), **text.overall_figures(figures)},
        "has_short_names": all(len(each.name) <= 12 for each in figures.classes),
        "confusion_chart": None if fits_a_table else embedded(charts.confusion_figure(figures)),
        "mistakes": [] if fits_a_table else _commonest_mistakes(figures),
        "roc_chart": embedded(charts.roc_figure(figures)),
        "reliability_chart": embedded(charts.reliability_figure(figures.calibration)),
    }


def _commonest_mistakes(figures: Classification) -> list[tuple[str, str, int]]:
    """The label, the prediction and the number of images."""
    counts = np.array(figures.confusion_matrix)
    np.fill_diagonal(counts, 0)
    cells = sorted(np.argwhere(counts).tolist(), key=lambda cell: -counts[tuple(cell)])
    return [
        (figures.classes[label].name, figures.classes[predicted].name, counts[label, predicted])
        for label, predicted in cells[:_MOST_MISTAKES]
    ]


def _duplicates_section(duplicates: Duplicates) -> dict[str, Any]:
    return {
        "conclusion": text.duplicates_conclusion(duplicates),
        "splits": duplicates.splits,
        "pictures": duplicates.conflicts[:_MOST_PICTURES],
        "left_out": len(duplicates.conflicts[_MOST_PICTURES:]),
        "most_copies": _MOST_COPIES,
    }
