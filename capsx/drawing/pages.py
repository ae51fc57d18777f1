"""Self-contained HTML pages."""

import html
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from capsx.core import Section
from capsx.drawing.figures import data_uri, figure_bytes
from capsx.drawing.paper.folder import write_paper
from capsx.runtime.atomic_files import write_file

_SHARED_TEMPLATES = Path(__file__).parent / "templates"


@cache
def _environment(folder: Path) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, _SHARED_TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def embedded(figure: Figure | None) -> str | None:
    """A figure as the `src` of an `<img>`."""
    return None if figure is None else data_uri(figure_bytes(figure))


def render(template: Path, **values: Any) -> str:
    """Fill in a Jinja template, which may include its neighbours. Text in `values` is escaped."""
    return _environment(template.parent).get_template(template.name).render(**values)


def render_section(
    title: str, conclusion: Sequence[str], template: Path, /, **values: Any
) -> Section:
    """A section that opens with the sentences of its conclusion, and goes on with a Jinja template.

    The sentences and any text in `values` are escaped.
    """
    opening = html.escape(" ".join(conclusion))
    return Section(title, f'<p class="conclusion">{opening}</p>\n{render(template, **values)}')


def write_page(path: Path, template: Path, **values: Any) -> Path:
    """Write it after the run's other files. Its tables and figures also go to `paper/`."""
    page = render(template, **values)
    write_paper(path.parent, page, values["title"])
    return write_file(path, page)
