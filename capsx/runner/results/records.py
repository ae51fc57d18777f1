"""The stored result of one task."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from capsx.runner.results.manifest import FAILED, PENDING
from capsx.runtime import tensor_files

FORMAT_VERSION = 1
MAPS = "maps"


@dataclass
class Record:
    """For a scoring task, `outcomes` has one entry for `MAPS` and one for each metric's key."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    #: Each has a `status`, and a `reason` or the `seconds` that it took.
    outcomes: dict[str, dict[str, Any]] = field(default_factory=dict)

    def status(self, key: str) -> str:
        return self.outcomes.get(key, {}).get("status", PENDING)

    def settled(self, key: str) -> bool:
        """A failure is not settled: a rerun tries it again."""
        return self.status(key) not in (PENDING, FAILED)

    def to_bytes(self) -> bytes:
        return tensor_files.pack("result", FORMAT_VERSION, self.tensors, self.outcomes)

    @classmethod
    def from_bytes(cls, content: bytes | None, name: str = "a result") -> "Record":
        if not content:
            return cls()
        return cls(*tensor_files.unpack(content, "result", FORMAT_VERSION, name))
