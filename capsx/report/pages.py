"""Self-contained HTML pages."""

from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from capsx.report.drawing import data_uri, figure_bytes
from capsx.runtime.atomic_files import write_file

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("capsx.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def embedded(figure: Figure | None) -> str | None:
    return None if figure is None else data_uri(figure_bytes(figure))


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(**values)


def write_page(path: Path, template: str, **values: Any) -> Path:
    return write_file(path, render(template, **values))
