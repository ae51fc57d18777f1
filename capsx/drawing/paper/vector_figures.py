"""Keeps a PDF or an SVG of each figure that is drawn as a PNG, for the paper's folder."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from capsx.drawing.figure_files import check_format
from capsx.runtime.context_variables import setting

_collecting: ContextVar["VectorFigures | None"] = ContextVar("vector figures", default=None)


class VectorFigures:
    """Make one before any work, and draw and write a page inside `collecting`.

    With the format `png` it keeps nothing, and costs nothing.
    """

    def __init__(self, form: str) -> None:
        check_format(form)
        self.form = form
        #: By name, the figures of what a page shows in another way.
        self.named: dict[str, bytes] = {}
        self._by_png: dict[bytes, bytes] = {}

    @contextmanager
    def collecting(self) -> Iterator[None]:
        with setting(_collecting, None if self.form == "png" else self):
            yield

    def keep(self, png: bytes, vector: bytes) -> None:
        self._by_png[hashlib.sha256(png).digest()] = vector

    def of(self, png: bytes) -> bytes | None:
        """None for a picture that is no figure, such as a thumbnail."""
        return self._by_png.get(hashlib.sha256(png).digest())


def being_collected() -> VectorFigures | None:
    return _collecting.get()
