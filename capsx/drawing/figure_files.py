"""The formats and the names of figures that each show one of a user's images."""

import re
from pathlib import Path

from capsx.core import CapsxError
from capsx.core.source import Source
from capsx.runtime.output_folders import OutputFolder
from capsx.runtime.text_output import readable

FORMATS = ("png", "pdf", "svg")


def check_format(form: str) -> None:
    if form not in FORMATS:
        raise CapsxError(f"format= must be one of {', '.join(FORMATS)}, but got {form!r}.")


def image_name(source: Source) -> str:
    """Its file's name, or else its index; empty if it has neither."""
    if source.file:
        return readable(Path(source.file).name)
    return "" if source.index is None else f"index {source.index}"


def numbered_stem(source: Source, row: int, count: int) -> str:
    """For the figure of one of `count` images. The number keeps apart files of the same name."""
    name = Path(source.file).stem if source.file else image_name(source) or "image"
    return f"{row + 1:0{len(str(count))}}-" + re.sub(r"[^\w .-]", "_", name)[:60]


def free_name(folder: OutputFolder, stem: str, form: str, ending: str) -> str:
    """A name for a figure that neither an image nor any other file of the user's has."""
    while not folder.is_free(f"{stem}.{form}"):
        stem += ending
    return f"{stem}.{form}"
