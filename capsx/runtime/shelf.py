"""Values that are kept for reuse, within a limit of memory."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")
#: About what a key and a value take beside their arrays, which limits the number of small ones.
ENTRY_BYTES = 1024


class Shelf(Generic[_Value]):
    """Forgets what was used longest ago, to stay within `limit` bytes. Threads may share it."""

    def __init__(self, limit: int) -> None:
        self.limit, self.bytes = limit, 0
        self._entries: OrderedDict[Hashable, tuple[_Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def has_room_for(self, count: int, bytes_each: int) -> bool:
        """Whether so many values fit, if all else is forgotten."""
        return count * (bytes_each + ENTRY_BYTES) <= self.limit

    def get(self, key: Hashable) -> _Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: _Value, size: int) -> None:
        with self._lock:
            if key not in self._entries:
                self._entries[key] = (value, size + ENTRY_BYTES)
                self.bytes += size + ENTRY_BYTES
            while self.bytes > self.limit:
                _, (_, freed) = self._entries.popitem(last=False)
                self.bytes -= freed

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.bytes = 0
