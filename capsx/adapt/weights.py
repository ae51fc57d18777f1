"""A user's own weights, however they were saved."""

import argparse
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from capsx.core import CapsxError
from capsx.core.errors import describe
from capsx.runtime.turns import taking_turn

#: What training checkpoints hold beside the weights, under the names of NumPy 1 and of NumPy 2.
_BESIDE_THE_WEIGHTS = (
    *("numpy.core.multiarray.scalar", "numpy.core.multiarray._reconstruct"),
    *("numpy._core.multiarray.scalar", "numpy._core.multiarray._reconstruct"),
    *("numpy.ndarray", "numpy.dtype", "builtins.bytes"),
    *("pathlib.PosixPath", "pathlib.WindowsPath"),
    *("pathlib._local.PosixPath", "pathlib._local.WindowsPath"),
)


class _Skipped:
    """Stands in for such a value. NumPy's own constructors are not safe on a stranger's bytes."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def load_weights(module: nn.Module, path: Path) -> None:
    """From a state dict, alone or inside a checkpoint, with any prefix such as `module.`."""
    wanted = set(module.state_dict())
    candidates = [form for found in _state_dicts(_read(path)) for form in _unprefixed(found)]
    if not candidates:
        raise CapsxError(
            f"{path} holds no weights. Save them as tensors: torch.save(model.state_dict(), FILE)."
        )
    best = max(candidates, key=lambda found: (len(wanted & set(found)), -len(found)))
    try:
        module.load_state_dict(best)
    except RuntimeError as error:
        raise CapsxError(
            f"The weights in {path} do not fit the model. {describe(error)[:600]}"
        ) from error


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as stream:
            if stream.read(9)[8:] == b"{":
                return safetensors.torch.load_file(path)
        with _skipping_other_values():
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise CapsxError(
            f"{path} is damaged, or holds Python objects, which could run code if opened. Save only "
            "the weights: torch.save(model.state_dict(), FILE)."
        ) from error
    except Exception as error:  # torch and safetensors raise many kinds
        cause = getattr(error, "strerror", None) or "it is truncated, or is not a file of weights"
        raise CapsxError(f"Cannot read the weights {path}: {cause}.") from error


@contextmanager
def _skipping_other_values() -> Iterator[None]:
    """Torch's `safe_globals` would, on leaving, also drop entries that the program had added."""
    with taking_turn():
        before = torch.serialization.get_safe_globals()
        kept = [entry for entry in before if _pickled_name(entry) not in _BESIDE_THE_WEIGHTS]
        skipped = [(_Skipped, name) for name in _BESIDE_THE_WEIGHTS]
        try:
            _allow_only([*kept, *skipped, argparse.Namespace])
            yield
        finally:
            _allow_only(before)


def _allow_only(entries: list[Any]) -> None:
    torch.serialization.clear_safe_globals()
    torch.serialization.add_safe_globals(entries)


def _pickled_name(entry: Any) -> str:
    return entry[1] if isinstance(entry, tuple) else f"{entry.__module__}.{entry.__qualname__}"


def _state_dicts(stored: Any) -> Iterator[dict[str, Tensor]]:
    if isinstance(stored, Mapping):
        named = {key: value for key, value in stored.items() if isinstance(key, str)}
        tensors = {key: value for key, value in named.items() if torch.is_tensor(value)}
        if tensors:
            yield tensors
        stored = list(stored.values())
    if isinstance(stored, list | tuple):
        for item in stored:
            yield from _state_dicts(item)


def _unprefixed(state: dict[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    """The state dict, and again after each prefix that all its keys share is taken off."""
    yield state
    while len({key.partition(".")[0] for key in state}) == 1 and all("." in key for key in state):
        state = {key.partition(".")[2]: value for key, value in state.items()}
        yield state
