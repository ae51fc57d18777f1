"""The names of groups, such as patients: their one spelling, and those that name nobody."""

import re
import unicodedata
from collections.abc import Callable, Sized
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError

_BLANKS = {"", "nan", "none", "null", "n/a", "#n/a", "<na>", "na", "?", "-", "unknown"}


def group_name(text: Any) -> str:
    """The one spelling, whatever the letter case and the spaces.

    >>> group_name(" P 01"), group_name(7.0)
    ('p01', '7')
    """
    if isinstance(text, Tensor | np.ndarray | np.generic):
        text = text.tolist()
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    name = "".join(unicodedata.normalize("NFKC", str(text)).casefold().split())
    return re.sub(r"^(\d+)\.0$", r"\1", name)  # as a whole number is saved from floats


def is_blank(group: Any) -> bool:
    """Whether it says that the group is not known."""
    return group_name(group) in _BLANKS


def group_names(data: Dataset) -> list[str] | None:
    """Each image's group in its one spelling; None if the data names no groups."""
    if data.groups is None:
        return None
    check_group_count(data.groups, len(data), data.description)
    names = [group_name(group) for group in data.groups]
    for index, name in enumerate(names):
        if name in _BLANKS:
            raise CapsxError(
                f"The group of {data.path(index) or f'image {index}'} in {data.description} is "
                f"{name!r}, which names nobody. Give each image its group, or one of its own if "
                "it is known to stand alone."
            )
    return names


def with_group_prefix(data: Dataset, prefix: str | int) -> Dataset:
    """The data, whose groups and those of its other splits no longer share another study's names."""
    if isinstance(prefix, bool) or not isinstance(prefix, str | int) or not group_name(prefix):
        raise CapsxError(f"group_prefix= takes a name for the study, got {prefix!r}.")
    names = group_names(data)
    if names is None:
        raise CapsxError(f"group_prefix= is for data with groups, and {data.name} has none.")
    data.groups = [f"{prefix}/{name}" for name in names]
    data.other_splits = {
        split: partial(_opened_with_prefix, open_split, prefix)
        for split, open_split in data.other_splits.items()
    }
    return data


def _opened_with_prefix(open_split: Callable[[], Dataset], prefix: str | int) -> Dataset:
    data = open_split()
    return data if data.groups is None else with_group_prefix(data, prefix)


def check_group_count(groups: Sized, count: int, owner: str) -> None:
    if len(groups) != count:
        raise CapsxError(
            f"There are {count:,} images but {len(groups):,} groups in {owner}. Each image needs one."
        )
