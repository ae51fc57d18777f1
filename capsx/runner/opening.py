"""A model from what the user wrote for it."""

import os

from capsx.core import Architecture, CapsxError
from capsx.training.checkpoint import load


def is_factory(source: str | os.PathLike[str]) -> bool:
    return False


def open_model(
    source: str | os.PathLike[str],
    weights: str | os.PathLike[str] | None = None,
    device: str = "cpu",
) -> Architecture:
    if weights:
        raise CapsxError("--weights goes with a file.py:factory model; a checkpoint has its own.")
    return load(source, device)
