"""Watching the routers of one pass, and switching their routing off."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Watching(threading.local):
    #: Each router that ran, with its votes and its result. None while nothing watches.
    calls: list[tuple[Any, Any, Any]] | None = None
    uniform = False


state = _Watching()


@contextmanager
def watching_routers() -> Iterator[list[tuple[Any, Any, Any]]]:
    before, calls = state.calls, list[tuple[Any, Any, Any]]()
    state.calls = calls
    try:
        yield calls
    finally:
        state.calls = before
        if before is not None:
            before += calls


@contextmanager
def uniform_couplings() -> Iterator[None]:
    """Within this, `Votes.normalise` ignores its logits."""
    before, state.uniform = state.uniform, True
    try:
        yield
    finally:
        state.uniform = before
