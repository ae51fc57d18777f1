"""What every detector starts from: the user's hints, and one recorded pass."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor

from capsx.adapt.detect.squashes import Squash
from capsx.adapt.record.graph import Graph, Node
from capsx.core import CapsxError


@dataclass
class Hints:
    """What the user told `wrap`. Modules are given by name."""

    scores: int | str | None = None
    classes: int | None = None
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


def calls_of(graph: Graph, name: str, argument: str) -> list[tuple[Node, Node]]:
    """The input and output of each call of the module that the user named in `argument`."""
    recorded = graph.module_calls.get(name, [])
    calls = [(given, result) for given, result in recorded if given and result]
    if not calls:
        raise CapsxError(f"{argument}={name!r} is not run on the image by forward.")
    return calls
