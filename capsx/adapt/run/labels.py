"""The ways in which a `forward` or a decoder may want to be told the class."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor


@dataclass(frozen=True)
class Labels:
    """Stand-in labels. They never matter: scores ignore them, and a decoder's mask is replaced."""

    form: Literal["absent", "none", "one-hot", "integer"] = "absent"
    classes: int = 0

    def arguments(self, like: Tensor) -> tuple[Any, ...]:
        """What to pass after the batch `like`."""
        if self.form == "absent":
            return ()
        if self.form == "none":
            return (None,)
        zeros = torch.zeros(len(like), dtype=torch.long, device=like.device)
        if self.form == "integer":
            return (zeros,)
        return (torch.eye(self.classes, dtype=like.dtype, device=like.device)[zeros],)


def label_forms(function: Callable[..., Any], class_counts: list[int]) -> Iterator[Labels]:
    """The forms of label that are worth trying on a function, the plainest first."""
    yield Labels()
    try:
        inspect.signature(getattr(function, "forward", function)).bind(None, None)
    except (TypeError, ValueError):
        return
    yield from (Labels("none"), Labels("integer"))
    yield from (Labels("one-hot", count) for count in class_counts)
