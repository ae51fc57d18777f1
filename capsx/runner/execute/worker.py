"""A device, and the model that stays on it from one task to the next."""

import copy
import io
import pickle
import weakref
from collections import defaultdict
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from capsx.core import Architecture
from capsx.runtime.torch_internals import count_tensor_hooks

_KNOWN_BY_IDENTITY = (type, FunctionType, BuiltinFunctionType, CodeType, ModuleType, weakref.ref)


class Worker:
    """Tasks come model by model, so only the latest model is kept."""

    def __init__(self, device: torch.device) -> None:
        self.device = torch.empty(0, device=device).device  # `cuda` becomes `cuda:0`
        self._key: str | None = None
        self._kept: _KeptModel | None = None

    def holds(self, key: str) -> bool:
        return key == self._key

    def keep(self, key: str, model: Architecture) -> None:
        """Take a model that nobody else uses, and move it to the device."""
        self.release()
        self._kept = _KeptModel(model.to(self.device))
        self._key = key

    def release(self) -> None:
        self._key = self._kept = None

    def model(self, key: str, original: Architecture | None) -> Architecture:
        """The model on the device. The original stays where it is, and is not needed if held."""
        if not self.holds(key):
            assert original is not None
            self.release()
            if original.device == self.device:
                return original
            self.keep(key, copy.deepcopy(original))
        assert self._kept is not None
        return self._kept.unspoiled()


class _KeptModel:
    """Plugins get a working copy. If one changes it, a spare on the same device replaces it."""

    def __init__(self, spare: Architecture) -> None:
        self._spare = spare
        self._copy_spare()

    def unspoiled(self) -> Architecture:
        if not self._is_unchanged():
            self._copy_spare()
        return self._working

    def _copy_spare(self) -> None:
        self._working = copy.deepcopy(self._spare)
        self._attributes = _ModelState(self._working).attributes

    def _is_unchanged(self) -> bool:
        now = _ModelState(self._working)
        if now.attributes is None or now.attributes != self._attributes:
            return False
        # Values are compared, because a tensor's version does not count changes through `.data`.
        pairs = zip(now.tensors, _ModelState(self._spare).tensors, strict=True)
        equal: dict[torch.device, list[Tensor]] = defaultdict(list)
        for one, other in pairs:  # some stay on the CPU, as the record of seen images does
            equal[one.device].append((one.to_dense() == other.to_dense()).all())
        return all(torch.stack(flags).all() for flags in equal.values())


class _ModelState(pickle.Pickler):
    """All that a model holds, at any depth: its tensors, and the rest as bytes to compare."""

    def __init__(self, model: Architecture) -> None:
        written = io.BytesIO()
        super().__init__(written)
        self.tensors: list[Tensor] = []
        self.attributes: bytes | None
        try:
            self.dump(model)
            self.attributes = written.getvalue()
        except Exception:  # a model that cannot be read in this way is copied for every task
            self.attributes = None

    def persistent_id(self, thing: Any) -> str | None:
        if isinstance(thing, Tensor):
            self.tensors.append(thing.detach())
            hooks = count_tensor_hooks(thing)
            return f"{thing.dtype} {thing.shape} {thing.device} {thing.requires_grad} {hooks}"
        return str(id(thing)) if isinstance(thing, _KNOWN_BY_IDENTITY) else None
