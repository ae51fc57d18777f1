"""Users' text as Markdown that prints that text."""

import re


def markdown_text(text: str) -> str:
    """On one line, with all escaped that Markdown would read as markup or as a link."""
    return re.sub(r"([\\`*_|<>&$])|(?<=\])(\()", r"\\\1\2", " ".join(text.split()))
