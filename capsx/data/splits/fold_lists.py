"""A `.folds` file: it names the checkpoints of one network's folds, as a benchmark made them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from capsx.core import CapsxError
from capsx.data.listing.text import read_text
from capsx.runtime.atomic_files import write_file

SUFFIX = ".folds"


def is_fold_list(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix == SUFFIX


def write_fold_list(path: Path, checkpoints: Iterable[str]) -> None:
    """One checkpoint a line, relative to the list's folder."""
    write_file(path, "".join(f"{checkpoint}\n" for checkpoint in checkpoints))


def read_fold_list(source: str | os.PathLike[str]) -> list[Path]:
    path = Path(source).expanduser()
    lines = filter(None, map(str.strip, read_text(path).splitlines()))
    checkpoints = [path.parent / line for line in lines]
    if not checkpoints or not all(map(os.path.isfile, checkpoints)):
        raise CapsxError(
            f"{path} does not lead to the checkpoints of its folds. Keep it in its run folder, "
            "beside models/, or run the benchmark again."
        )
    return checkpoints
