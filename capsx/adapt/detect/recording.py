"""What the detectors share: the user's hints, one recorded pass, and a test of agreement."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor

from capsx.adapt.detect.squashes import Squash
from capsx.adapt.record.graph import Graph, Node
from capsx.core import Task
from capsx.core.tasks.single_label import MULTICLASS


@dataclass
class Hints:
    """What the user told `wrap`. Modules are given by name."""

    scores: int | str | None = None
    has_scores_function: bool = False
    classes: int | None = None
    task: Task = MULTICLASS
    names_task: bool = False  #: whether the user gave it
    capsules: int | str | None = None
    layer: str | None = None
    layout: str | None = None
    decoder: str | Callable[..., Any] | Literal[False] | None = None
    squash: list[str] = field(default_factory=list)
    couplings: list[str] = field(default_factory=list)


@dataclass
class Recording:
    """A recorded pass whose scores have been found."""

    images: Tensor
    graph: Graph
    nodes: list[Node]  #: those that the scores come from
    squashes: list[Squash]  #: those among `nodes`, in the order in which they ran


def agree(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """`tolerance` is a share of the largest expected value. NaN counts as 0."""
    if found.shape != expected.shape:
        return False
    found, expected = found.nan_to_num(0), expected.nan_to_num(0)
    return bool((found - expected).abs().max() <= tolerance * expected.abs().max())
