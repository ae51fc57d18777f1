"""An inspection's page and its JSON file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capsx.core import Analysis, Headline, Section
from capsx.drawing.page_figures import PageFigure, whole
from capsx.drawing.pages import write_page
from capsx.runtime.atomic_files import write_file
from capsx.study.inspection.result import ATTRIBUTES, Inspection

PAGE, NUMBERS = "report.html", "inspect.json"


@dataclass(frozen=True)
class DrawnSection:
    section: Section
    figures: dict[str, PageFigure]


def draw_section(analysis: Analysis, result: Any) -> DrawnSection:
    section = analysis.section(result)
    if not isinstance(section, Section):
        raise TypeError(f"section returned a {type(section).__name__}, not a capsx.core.Section.")
    figures = analysis.figures(result)
    return DrawnSection(section, {name: whole(figure) for name, figure in figures.items()})


def headlines_of(analysis: Analysis, result: Any) -> list[Headline]:
    headlines = list(analysis.headlines(result))
    if not all(isinstance(each, Headline) for each in headlines):
        raise TypeError("headlines must return a list of capsx.core.Headline.")
    return headlines


def write_inspection(
    inspection: Inspection,
    sections: Mapping[str, DrawnSection],
    headlines: Mapping[str, Sequence[Headline]],
    reasons: Mapping[str, str],
    about: Mapping[str, str],
    out: Path,
) -> None:
    """`reasons` says why each analysis that has no section does not apply."""
    write_file(out / NUMBERS, json.dumps(inspection.to_dict(), indent=1, allow_nan=False))
    write_page(
        out / PAGE,
        Path(__file__).parent / "templates/inspection.html",
        title=f"{inspection.model} on {inspection.dataset}: capsx inspect",
        about=about,
        warnings=list(dict.fromkeys(filter(None, [inspection.seen_note, *inspection.warnings]))),
        sections={ATTRIBUTES.get(name, name): drawn for name, drawn in sections.items()},
        headlines={ATTRIBUTES.get(name, name): found for name, found in headlines.items()},
        reasons=reasons,
    )
