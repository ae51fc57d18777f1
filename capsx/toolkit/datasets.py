"""For a data set that is made from another."""

from pathlib import Path

from capsx import registry
from capsx.core.dataset import Dataset


def open_dataset(name: str, root: Path | None, split: str) -> Dataset:
    """Open a registered data set, to build another from it. Its name may have options.

    Returns:
        The whole of that split.

    Raises:
        CapsxError: the name or an option is unknown, or the files are missing.

    Examples:
        >>> len(open_dataset("digits", None, "test"))
        360
    """
    return registry.create("dataset", name, root=root, split=split)
