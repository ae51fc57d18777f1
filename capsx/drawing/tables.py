"""A table of text, for the terminal, HTML, Markdown and LaTeX. Each form escapes the text."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from capsx.drawing.latex import latex_text
from capsx.drawing.markdown import markdown_text
from capsx.drawing.pages import render


@dataclass
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]
    note: str = ""
    about: str = ""  #: what its numbers measure

    def text(self) -> str:
        """The headings and rows, in aligned columns."""
        return tabulate(self.rows, self.headings, disable_numparse=True)

    def html(self, kind: str = "", class_of: Callable[[str], str] | None = None) -> str:
        """With its note. `kind` is its CSS class, and `class_of` gives that of a value's cell."""
        template = Path(__file__).parent / "templates/text_table.html"
        return render(template, table=self, kind=kind, class_of=class_of)

    def markdown(self) -> str:
        """With its title and note."""
        headings, *rows = (list(map(markdown_text, row)) for row in (self.headings, *self.rows))
        grid = tabulate(rows, headings, tablefmt="github", disable_numparse=True)
        note = f"\n{markdown_text(self.note)}\n" if self.note else ""
        return f"### {markdown_text(self.title)}\n\n{grid}\n{note}"

    def latex(self) -> str:
        """A `tabular` for booktabs, with its title as a comment."""
        headings, *rows = (list(map(latex_text, row)) for row in (self.headings, *self.rows))
        grid = tabulate(rows, headings, tablefmt="latex_raw", disable_numparse=True)
        for rule in ("toprule", "midrule", "bottomrule"):
            grid = grid.replace("\\hline", f"\\{rule}", 1)
        return f"% {' '.join(self.title.split())}\n{grid}\n"
