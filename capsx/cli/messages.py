"""How the library's warnings and notes reach the user: once each, on standard error."""

import io
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from capsx.cli.flags import with_flags
from capsx.core.errors import CapsxWarning
from capsx.runtime.text_output import SPELL_OUT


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
def tolerant_streams() -> Iterator[None]:
    """While a command runs, what the console's encoding lacks is spelled out."""
    with ExitStack() as restore:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                restore.callback(_set_errors, stream, stream.errors)
                _set_errors(stream, SPELL_OUT)
        yield


def _set_errors(stream: io.TextIOWrapper, errors: str | None) -> None:
    with suppress(OSError, ValueError):  # its pipe has been closed
        stream.reconfigure(errors=errors)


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
