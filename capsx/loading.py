"""A model from what the user wrote for it: a checkpoint, or `file.py:factory`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from capsx.adapt.factory import from_factory
from capsx.core import Architecture, CapsxError, Dataset
from capsx.data.sampling import stratified_order
from capsx.runtime.devices import choose_device
from capsx.training.checkpoint import load

EXAMPLES = 64


def is_factory(source: str | os.PathLike[str]) -> bool:
    return bool(re.search(r"\.py(:\w*)?$", str(source)))


def examples_of(data: Dataset) -> list[Tensor]:
    return [data.original(index) for index in stratified_order(data.labels, 0)[:EXAMPLES].tolist()]


def load_model(
    source: str | os.PathLike[str],
    weights: str | os.PathLike[str] | None = None,
    device: str = "cpu",
    examples: Sequence[Tensor] = (),
) -> Architecture:
    """A factory's module is wrapped, with `examples` to give its input size and baseline."""
    chosen = choose_device(device)
    if is_factory(source):
        path = Path(weights).expanduser() if weights else None
        return from_factory(str(source), path, examples).to(chosen)
    if weights:
        raise CapsxError(
            "Give weights= only with a file.py:factory model; a checkpoint has its own."
        )
    return load(source, chosen)
