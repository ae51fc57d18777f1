"""A digest of some layers' settings and weights, quick enough to take before each pass.

It goes by values, since a write through `.data` or NumPy leaves no other trace. Comparing them with
a copy is several times quicker than hashing them, so the latest weights are kept with their digest.
"""

import hashlib
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

#: The most that the copies take. Larger weights are hashed each time.
COPY_BYTES = 2**28
_COPIES = 2
_SETTING = bool | int | float | str | tuple | None


class _Known(NamedTuple):
    description: str
    values: list[bytearray]  # which, unlike bytes, are compared with any buffer in one call
    digest: bytes


_latest: list[_Known] = []


def module_digest(modules: Mapping[str, nn.Module], *others: Any) -> bytes:
    """Of these modules without their children, and of other tensors and printable values."""
    tensors = [each for each in others if isinstance(each, Tensor)]
    settings = [each for each in others if not isinstance(each, Tensor)]
    for name, module in modules.items():
        own = [item for item in vars(module).items() if isinstance(item[1], _SETTING)]
        public = sorted(item for item in own if not item[0].startswith("_"))
        settings.append((name, id(type(module)), id(type(module).forward), public))
        tensors += chain(module.parameters(recurse=False), module.buffers(recurse=False))
    description = repr([settings, [(each.shape, each.stride(), each.dtype) for each in tensors]])
    values = [_bytes_of(each).data for each in tensors]
    for known in tuple(_latest):
        if known.description == description and known.values == values:
            return known.digest
    digest = _hashed([description.encode(), *values])
    if _COPIES * sum(map(len, values)) <= COPY_BYTES:
        del _latest[_COPIES - 1 :]
        _latest.insert(0, _Known(description, list(map(bytearray, values)), digest))
    return digest


def _hashed(parts: Iterable[bytes | memoryview]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()


def _bytes_of(tensor: Tensor) -> np.ndarray:
    """In the order in which they lie in memory, which needs no copy."""
    axes = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return tensor.detach().cpu().permute(axes).contiguous().view(-1).view(torch.uint8).numpy()
