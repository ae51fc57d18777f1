"""For a data set that is made from another."""

from pathlib import Path

from capsx import registry
from capsx.core.dataset import Dataset


def open_dataset(name: str, root: Path | None, split: str) -> Dataset:
    """Open a registered data set by its name, which may have options."""
    return registry.create("dataset", name, root=root, split=split)
