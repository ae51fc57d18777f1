"""The text of a methods section, with citations, as LaTeX and as Markdown."""

import re
import textwrap
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from capsx import __version__
from capsx.drawing.latex import latex_text
from capsx.drawing.markdown import markdown_text
from capsx.drawing.words import listed


@dataclass(frozen=True)
class Citation:
    keys: tuple[str, ...]


#: Text, which stays text, and citations.
Words = list[str | Citation]


@cache
def references() -> dict[str, dict[str, Any]]:
    """By key, each work's BibTeX fields, its `type`, and the things that it is `cited_for`."""
    works = tomllib.loads(Path(__file__).with_name("references.toml").read_text("utf-8"))
    works["capsx"]["note"] = f"Version {__version__}"
    return works


def cite(*things: str) -> Citation:
    """The works behind these things, such as `router dynamic`. A thing may have none."""
    works = references()
    keys = (key for thing in things for key in works if thing in works[key]["cited_for"])
    return Citation(tuple(dict.fromkeys(keys)))


def cited_list(items: Iterable[tuple[str, Citation]]) -> Words:
    """As `a [1], b and c [2]`."""
    words: Words = []
    every = list(items)
    for number, (text, citation) in enumerate(every):
        words += ["" if not number else " and " if number == len(every) - 1 else ", "]
        words += [text, citation]
    return words


@dataclass
class Methods:
    paragraphs: list[Words] = field(default_factory=list)

    def add(self, *words: str | Citation) -> None:
        """A paragraph, unless the same one is there already."""
        if words and list(words) not in self.paragraphs:
            self.paragraphs.append(list(words))

    def latex(self) -> str:
        def escaped(text: str) -> str:
            return " " * text.startswith(" ") + latex_text(text) + " " * text.endswith(" ")

        texts = self._texts(escaped, lambda keys: rf"~\cite{{{','.join(keys)}}}")
        folded = (
            textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)
            for text in texts
        )
        return "% Written by capsx. It cites references.bib.\n" + "\n\n".join(folded) + "\n"

    def markdown(self) -> str:
        def escaped(text: str) -> str:
            return " " * text.startswith(" ") + markdown_text(text) + " " * text.endswith(" ")

        numbers = {key: number for number, key in enumerate(self._keys(), start=1)}
        texts = self._texts(escaped, lambda keys: f" {[numbers[key] for key in keys]}")
        works = (f"{number}. {_in_words(references()[key])}" for key, number in numbers.items())
        return "\n\n".join(["## Methods", *texts, "## References", "\n".join(works)]) + "\n"

    def bibtex(self) -> str:
        return "\n".join(_entry(key, references()[key]) for key in self._keys())

    def _keys(self) -> list[str]:
        cited = (each for words in self.paragraphs for each in words if isinstance(each, Citation))
        return list(dict.fromkeys(key for citation in cited for key in citation.keys))

    def _texts(
        self, escaped: Callable[[str], str], mark: Callable[[tuple[str, ...]], str]
    ) -> list[str]:
        def written(part: str | Citation) -> str:
            if isinstance(part, str):
                return escaped(part)
            return mark(part.keys) if part.keys else ""

        return [
            re.sub(" +", " ", "".join(map(written, words))).strip() for words in self.paragraphs
        ]


def _entry(key: str, work: dict[str, Any]) -> str:
    lines = [f"@{work['type']}{{{key},"]
    for name, value in work.items():
        if name not in ("type", "cited_for"):
            text = str(value) if name in ("author", "doi", "url") else latex_text(str(value))
            # A second pair of braces keeps a title's capitals.
            lines.append(f"  {name} = {{{f'{{{text}}}' if name == 'title' else text}}},")
    return "\n".join(lines) + "\n}\n"


def _in_words(work: dict[str, Any]) -> str:
    authors = listed(re.sub("[{}]", "", name) for name in work["author"].split(" and "))
    link = f"https://doi.org/{work['doi']}" if "doi" in work else work.get("url")
    where = (work.get(name) for name in ("journal", "booktitle", "howpublished", "note", "year"))
    parts = [authors.replace(" and others", " et al"), work["title"], *where]
    text = " ".join(f"{part}.".replace("?.", "?") for part in parts if part)
    return f"{text} <{link}>" if link else text
