"""How the library's warnings and notes reach the user: once each, on standard error."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from capsx.cli.flags import with_flags
from capsx.core.errors import CapsxWarning


class _ShowOnce(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        self._show(record.getMessage())

    def show_warning(self, message: Warning | str, *_: object, **__: object) -> None:
        self._show(f"Warning: {message}")

    def _show(self, text: str) -> None:
        if text not in self._shown:
            self._shown.add(text)
            print(with_flags(text), file=sys.stderr)


@contextmanager
def showing_messages() -> Iterator[None]:
    handler, logger = _ShowOnce(), logging.getLogger("capsx")
    level, propagates = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # a library that set up logging would show each note again
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", CapsxWarning)
            warnings.showwarning = handler.show_warning
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagates
