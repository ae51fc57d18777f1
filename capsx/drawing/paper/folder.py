"""Writes a page's tables and figures into `paper/`, with a document that shows them all."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from capsx.drawing.latex import PREAMBLE, latex_text
from capsx.drawing.paper.latex_tables import latex_table
from capsx.drawing.paper.methods import Methods
from capsx.drawing.paper.page_parts import PageParts, PageTable
from capsx.drawing.paper.vector_figures import VectorFigures, being_collected
from capsx.runtime.atomic_files import write_file

_LONGEST_NAME = 70


def write_methods(out: Path, methods: Methods) -> None:
    """Call it before `write_page`, whose preview then shows it."""
    write_file(out / "paper/methods.tex", methods.latex())
    write_file(out / "paper/methods.md", methods.markdown())
    write_file(out / "paper/references.bib", methods.bibtex())


def write_table(out: Path, name: str, caption: str, html: str) -> None:
    """For a table that the page's script draws. Call it before `write_page`."""
    (table,) = PageParts(html).tables
    _write_table(out, table, caption, name)


def write_paper(out: Path, page: str, title: str) -> None:
    """`out` is the page's folder while it is being written, which holds this run's files alone."""
    folder, parts, shown = out / "paper", PageParts(page), []
    if (folder / "methods.tex").is_file():
        shown += [r"\section*{Methods}", r"\input{methods}"]
        shown += [r"\bibliographystyle{plain}", r"\bibliography{references}", r"\clearpage"]
    written = [file.stem for file in sorted(folder.glob("tables/*.tex"))]
    names = set(written)
    for table in parts.tables:
        written.append(_new_name(" ".join(table.headings[-2:]) or "summary", names))
        _write_table(out, table, ": ".join(table.headings) or title, written[-1])
    for name in written:
        shown += [rf"\input{{tables/{name}}}", r"\clearpage"]
    if figures := being_collected():
        names = set()
        for description, vector in _figures(out, parts, figures):
            file = f"figures/{_new_name(description, names)}.{figures.form}"
            write_file(folder / file, vector)
            if figures.form == "pdf":
                shown.append(_shown_figure(file))
    opening = [r"\documentclass[a4paper]{article}", r"\usepackage[margin=2cm]{geometry}"]
    opening += [r"\usepackage{booktabs,graphicx,url}", r"\begin{document}"]
    lines = [*opening, rf"\section*{{{latex_text(title)}}}", *shown, r"\end{document}"]
    write_file(folder / "preview.tex", "\n".join(lines) + "\n")


def _write_table(out: Path, table: PageTable, caption: str, name: str) -> None:
    write_file(out / f"paper/tables/{name}.tex", f"{PREAMBLE}\n{latex_table(table, caption, name)}")


def _figures(out: Path, parts: PageParts, figures: VectorFigures) -> Iterator[tuple[str, bytes]]:
    """Each once. One that is also a PNG file has that file's name."""
    pictures = [
        (file.relative_to(out).with_suffix("").as_posix(), file.read_bytes())
        for file in sorted(out.rglob("*.png"))
    ]
    for picture in parts.pictures:
        words = [*picture.headings[:1], picture.description]
        pictures.append((" ".join(words if words[-1] else picture.headings[-2:]), picture.png))
    found = set()
    for description, png in pictures:
        if (vector := figures.of(png)) and vector not in found:
            found.add(vector)
            yield description, vector
    yield from figures.named.items()


def _new_name(description: str, taken: set[str]) -> str:
    """One that LaTeX and every file system accept."""
    plain = unicodedata.normalize("NFKD", description).encode("ascii", "ignore").decode()
    words = " ".join(re.findall(r"[a-z0-9]+", plain.lower())) or "unnamed"
    stem = textwrap.wrap(words, _LONGEST_NAME)[0].replace(" ", "-")
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    taken.add(name)
    return name


def _shown_figure(file: str) -> str:
    size = r"width=\linewidth,height=0.4\textheight,keepaspectratio"
    return rf"\begin{{center}}\includegraphics[{size}]{{{file}}}\\*\texttt{{{file}}}\end{{center}}"
