"""Calls from several threads take turns.

A call borrows things that the whole process shares: the global generators, and the model's mode,
hooks and gradients. So one runs at a time; torch still spreads each over all the cores.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from capsx.runtime.context_variables import setting

_OUTERMOST_LOCK = threading.Lock()
_lock = ContextVar("capsx_turn", default=_OUTERMOST_LOCK)


@contextmanager
def taking_turn() -> Iterator[None]:
    """Wait until no other call runs.

    Calls made within this one take turns among themselves, under a new lock. That includes calls
    from other threads that run in a copy of this context, so those do not wait for their caller.
    """
    with _lock.get(), setting(_lock, threading.Lock()):
        yield
