"""What one of a module's outputs would mean, if it were the class scores."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from capsx.adapt.detect.squashes import Squash
from capsx.adapt.record.graph import Graph, Node, moved_from
from capsx.adapt.run.scores import Place, Scores

_NORMS = {"norm", "linalg_norm", "linalg_vector_norm"}
_SQUARES = {"pow", "square", "mul"}
_LINEAR = ("linear", "addmm")


@dataclass
class Reading:
    """One way to take class scores from a recorded pass."""

    place: Place
    kind: str
    source: Node | None  #: what the scores are made from
    capsules: Place | None = None
    capsules_node: Node | None = None
    softmaxed: bool = False  #: whether the output is a softmax of these scores

    @property
    def num_classes(self) -> int:
        return self.place.sizes[0]

    def scores(self) -> Scores:
        """What later passes need, which keeps no recorded tensor alive."""
        return Scores(self.place, self.kind, self.capsules)


def read_output(graph: Graph, place: Place, tensor: Tensor, squashes: list[Squash]) -> Reading:
    node = graph.node_of(tensor)
    if len(place.sizes) == 2:
        return _read_capsules(graph, node, place, tensor.detach(), squashes)
    return _read_vector(graph, node, place, tensor.detach())


def place_of(where: Any, tensor: Tensor, batch: int, dim_axis: int | None = None) -> Place | None:
    """The tensor as (B, J) or (B, J, D), if it can be. `dim_axis` is D, if that is known."""
    axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
    first = next((axis for axis in axes if tensor.shape[axis] == batch), None)
    if first is None or len(axes) not in (2, 3) or not tensor.is_floating_point():
        return None
    rest = sorted((axis for axis in axes if axis != first), key=lambda axis: axis == dim_axis)
    return Place(where, (first, *rest), tuple(tensor.shape[axis] for axis in rest))


def _read_capsules(
    graph: Graph, node: Node | None, place: Place, tensor: Tensor, squashes: list[Squash]
) -> Reading:
    """Capsules are (B, J, D), unless their squash shows them to be (B, D, J)."""
    for squash in squashes:
        dim = squash.after.value.shape[squash.axis]
        if node and squash.after in moved_from(node) and place.sizes[0] == dim != place.sizes[1]:
            place = place_of(place.where, tensor, graph.batch, place.axes[1]) or place
    return Reading(place, "capsules", node, place, node)


def _read_vector(graph: Graph, node: Node | None, place: Place, tensor: Tensor) -> Reading:
    """One value for each class, traced back to the lengths or activations behind it, if any."""
    values = place.read(tensor, graph.batch)
    steps = _final_steps(node) if node else []
    kind = _kind_of(values, steps)
    softmaxed = kind.endswith("probabilities")

    capsules = _measured_by(steps[-1], graph.batch) if steps else None
    if capsules:
        own, source = capsules
        lengths = own.read(source.value, graph.batch).norm(dim=-1)
        if kind == "activations" and torch.allclose(values, lengths, atol=1e-3):
            return Reading(place, "lengths", node, own, source)
        return Reading(own, "capsules", source, own, source, softmaxed)
    if kind != "activations":
        for step in steps:
            inner = place_of(step.tap, step.value, graph.batch)
            if step.name == "sigmoid" and inner:
                return Reading(inner, "activations", step, softmaxed=softmaxed)
    return Reading(place, kind, node)


def _kind_of(values: Tensor, steps: list[Node]) -> str:
    in_unit_range = values.min() >= 0 and values.max() <= 1
    if in_unit_range and (values.sum(dim=1) - 1).abs().max() < 1e-4:
        return "probabilities"
    if values.logsumexp(dim=1).abs().max() < 1e-4:
        return "log-probabilities"
    has_sigmoid = any(step.name == "sigmoid" for step in steps)
    if steps and steps[-1].name in _LINEAR and not has_sigmoid:
        return "logits"
    return "activations" if in_unit_range else "logits"


def _final_steps(node: Node) -> list[Node]:
    """Back from the output, through all that keeps one value per class."""
    steps = [node]
    while steps[-1].name not in (*_LINEAR, *_NORMS) or not steps[-1].parents:
        alike = [p for p in steps[-1].parents if p.value.numel() == node.value.numel()]
        if not alike:
            break
        steps.append(alike[0])
    return steps


def _measured_by(node: Node, batch: int) -> tuple[Place, Node] | None:
    """The capsules whose lengths, or squared lengths, this node computes."""
    if len(node.parents) != 1 or node.name not in (*_NORMS, "sum"):
        return None
    (source,) = node.parents
    if node.name == "sum":
        while source.name == "add" and len(source.parents) == 1:  # an epsilon
            (source,) = source.parents
        if source.name not in _SQUARES or len(source.parents) != 1:
            return None
        (source,) = source.parents
    if source.tap is None:
        return None
    reduced = node.value.detach().flatten()
    reduced = reduced if node.name == "sum" else reduced.square()

    def error(axis: int) -> float:
        sums = source.value.detach().square().sum(dim=axis).flatten()
        return float((sums - reduced).abs().max()) if sums.shape == reduced.shape else math.inf

    place = place_of(source.tap, source.value, batch, min(range(source.value.ndim), key=error))
    return (place, source) if place and len(place.sizes) == 2 else None
