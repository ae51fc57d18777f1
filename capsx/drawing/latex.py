"""Users' text as LaTeX that prints that text."""

import itertools
import unicodedata

from capsx.runtime.text_output import readable

PREAMBLE = r"% Written by capsx. Needs \usepackage{booktabs} and \usepackage{graphicx}."
_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho "
    "varsigma sigma tau upsilon varphi chi psi omega"
)
_COMMANDS = {
    **{character: "\\" + character for character in "#$%&_{}"},
    # Bare, these three would be read as arguments of the line break before them.
    **{character: "{" + character + "}" for character in "[]*"},
    **{chr(code): f"$\\{name}$" for code, name in enumerate(_GREEK.split(), start=ord("α"))},
    "\N{GREEK SMALL LETTER OMICRON}": "$o$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "→": r"$\rightarrow$",
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≈": r"$\approx$",
    "·": r"$\cdot$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
}
#: What pdfLaTeX prints with no package: these characters, and Latin letters with these accents.
_PRINTABLE = "ßæÆœŒøØłŁıĲĳ–—‘’“”…°µ²³"
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030b\u030c\u0327"


def latex_text(text: str) -> str:
    r"""On one line, with nothing left that LaTeX would read as markup.

    A script that pdfLaTeX lacks is kept for XeLaTeX and LuaLaTeX, and else printed as code points.

    >>> print(latex_text("top_z & 5%"))
    top\_z \& 5\%
    """
    text = unicodedata.normalize("NFC", " ".join(readable(text).split()))
    parts = []
    for known, characters in itertools.groupby(text, _pdflatex_prints):
        run = "".join(characters)
        parts.append("".join(_COMMANDS.get(c, c) for c in run) if known else _other_script(run))
    # Two hyphens would become a dash, and two apostrophes a quotation mark.
    return "".join(parts).replace("--", "-{}-{}").replace("''", "'{}'{}")


def latex_float(caption: str, label: str, tabular: list[str]) -> list[str]:
    """The lines of a `table`, which shrinks to the line's width if it is wider."""
    return [
        r"\begin{table}[htbp]",
        r"\centering\small",
        rf"\caption{{{caption}}}",
        rf"\label{{{label}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        *tabular,
        "}",
        r"\end{table}",
    ]


def _pdflatex_prints(character: str) -> bool:
    if character.isascii():
        return character.isprintable()
    if character in _COMMANDS or character in _PRINTABLE:
        return True
    letter, *accents = list(unicodedata.normalize("NFD", character))
    accented = letter.isascii() and len(accents) == 1 and accents[0] in _ACCENTS
    return character in "ğĞİżŻėĖāēīōūăĂșțȘȚ" or (accented and character < "\u0180")


def _other_script(text: str) -> str:
    codes = "".join(f"{{[}}U+{ord(character):04X}{{]}}" for character in text)
    return rf"\ifdefined\Umathchar{{}}{text}\else{codes}\fi{{}}" if text.isprintable() else codes
