"""What one of a module's outputs would mean, if it were the class scores."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from capsx.adapt.detect.scores.class_capsules import arranged, place_of, squash_of
from capsx.adapt.detect.squashes import Squash, sums_to_one
from capsx.adapt.record.graph import PRODUCTS, Graph, Node, reach
from capsx.adapt.record.taps import Tap
from capsx.adapt.run.places import Place, Scores

_NORMS = {"norm", "linalg_norm", "linalg_vector_norm"}
_SQUARES = {"pow", "square", "mul"}
_LINEAR = ("linear", "addmm")
_WEIGHING = {*_LINEAR, *PRODUCTS, "conv1d", "conv2d", "conv3d"}
_CHOICES = {"argmax", "max", "topk", "argsort", "sort"}


@dataclass(eq=False)
class Reading:
    """One way to take class scores from a recorded pass."""

    place: Place
    kind: str
    source: Node  #: what the scores are made from
    capsules: Place | None = None
    capsules_node: Node | None = None
    softmaxed: bool = False  #: whether the output is a softmax of these scores
    keys: tuple[Any, ...] = ()  #: the keys to the output that this is a reading of
    from_choice: bool = False  #: whether that output holds only the class that was chosen
    squashed_across: bool = False  #: whether the capsules' squash runs along the classes
    detaches: list[Tap] = field(default_factory=list)  #: the calls that cut off their gradient

    @property
    def num_classes(self) -> int:
        return self.scores().num_classes

    @property
    def is_lengths(self) -> bool:
        return self.kind in ("capsules", "lengths")

    @property
    def origin(self) -> Node:
        """The capsules or the last layer, before any softmax or scaling."""
        if self.is_lengths and self.capsules_node:
            return self.capsules_node
        return _final_steps(self.source)[-1]

    @property
    def is_head(self) -> bool:
        """Whether the values come from a dense layer or a convolution of their own."""
        return not self.is_lengths and _ends_in_weights(self.origin)

    def values(self, batch: int) -> Tensor:
        """The recorded scores, as (B, J) in [0, 1]."""
        if self.kind == "lengths" and self.capsules and self.capsules_node:
            return Reading(self.capsules, "capsules", self.capsules_node).values(batch)
        return self.scores().convert(self.place.read(self.source.value.detach(), batch))

    def scores(self) -> Scores:
        """What later passes need, which keeps no recorded tensor alive."""
        return Scores(self.place, self.kind, self.capsules, self.detaches)


def read_output(
    graph: Graph, keys: tuple[Any, ...], tensor: Tensor, squashes: list[Squash]
) -> Reading | None:
    """None if it has not the shape of scores, or does not depend on the image."""
    node = graph.node_of(tensor)
    if node is None and tensor.requires_grad:  # it came straight out of TorchScript
        node = Node(None, tensor)
    if node is None:
        return None
    where: Any = keys
    chosen = chosen_classes(tensor, graph.batch)
    decided_by = None if chosen is None else _decided_by(node, chosen)
    if decided_by:
        node, where = decided_by, decided_by.tap
    elif chosen is not None:
        return None
    place = place_of(where, node.value, graph.batch)
    if place is None:
        return None
    if len(place.sizes) == 2 or _is_one_capsule(node, place, squashes):
        place = arranged(node, place, squashes)
        reading = Reading(place, "capsules", node, place, node)
    else:
        reading = _read_vector(graph, node, place)
    return replace(reading, keys=keys, from_choice=decided_by is not None)


def chosen_classes(tensor: Tensor, batch: int) -> Tensor | None:
    """(B,) classes, if the tensor is a class index or a one-hot row for each image."""
    if tensor.requires_grad or tensor.ndim == 0 or len(tensor) != batch:
        return None
    rows = tensor.reshape(batch, -1)
    if rows.shape[1] == 1:
        return None if rows.is_floating_point() or rows.dtype == torch.bool else rows[:, 0]
    is_one_hot = ((rows == 0) | (rows == 1)).all() and (rows.sum(dim=1) == 1).all()
    return rows.float().argmax(dim=1) if is_one_hot else None


def cut_off_by(node: Node) -> list[Node] | None:
    """The detaches between the node and the image. None if undoing them gives no gradient."""
    cut = reach([node], lambda each: [] if each.value.requires_grad else each.parents)
    if not all(each.differentiable for each in cut):
        return None
    detaches = [each for each in cut if each.tap and each.tap.function in ("detach", "data")]
    return detaches if detaches or node.value.requires_grad else None


def _decided_by(node: Node, chosen: Tensor) -> Node | None:
    """The values whose argmax gave these classes."""
    for step in reversed(reach([node], lambda each: [] if each.name in _CHOICES else each.parents)):
        if step.name not in _CHOICES or not step.parents or step.parents[0].tap is None:
            continue
        if step.value.flatten().tolist() == chosen.tolist():
            return step.parents[0]
    return None


def _is_one_capsule(node: Node, place: Place, squashes: list[Squash]) -> bool:
    """Whether a row of values is a squashed vector, and so not one score for each class."""
    squash = squash_of(node, squashes)
    if squash is None or place.sizes == (1,):
        return False
    is_whole = squash.after.value.numel() == node.value.numel()
    along_row = squash.after.value.shape[squash.axis] == place.sizes[0]
    return is_whole and along_row and bool(node.value.ndim > 2 or node.value.min() < 0)


def _read_vector(graph: Graph, node: Node, place: Place) -> Reading:
    """One value for each class, traced back to the lengths or activations behind it, if any."""
    values = place.read(node.value.detach(), graph.batch)
    steps = _final_steps(node)
    kind = _kind_of(values, steps)
    softmaxed = kind.endswith("probabilities") and place.sizes != (1,)

    capsules = _measured_by(steps[-1], graph.batch)
    if capsules:
        own, source = capsules
        lengths = own.read(source.value, graph.batch).norm(dim=-1)
        if kind == "activations" and torch.allclose(values, lengths, atol=1e-3):
            return Reading(place, "lengths", node, own, source)
        # One length that was shifted or scaled is a logit, whose threshold the length alone lacks.
        if place.sizes == (1,):
            return Reading(place, kind, node, own, source)
        return Reading(own, "capsules", source, own, source, softmaxed)
    if kind != "activations":
        for step in steps:
            inner = place_of(step.tap, step.value, graph.batch)
            if step.name == "sigmoid" and inner:
                return Reading(inner, "activations", step, softmaxed=softmaxed)
    return Reading(place, kind, node)


def _kind_of(values: Tensor, steps: list[Node]) -> str:
    in_unit_range = values.min() >= 0 and values.max() <= 1
    names = {step.name for step in steps}
    if values.shape[1] > 1:
        if in_unit_range and sums_to_one(values, 1):
            return "probabilities"
        if values.logsumexp(dim=1).abs().max() < 1e-4:
            return "log-probabilities"
    elif names & {"log", "log_sigmoid"} and values.max() <= 0:
        return "log-probabilities"
    if _ends_in_weights(steps[-1]) and not names & {"sigmoid", "hardsigmoid"}:
        return "logits"
    return "activations" if in_unit_range else "logits"


def _ends_in_weights(node: Node) -> bool:
    """Whether it is a layer's output, at most rectified, pooled or moved since."""
    while node.parents and (node.moves or node.name in ("mean", "relu") or "pool" in node.name):
        node = node.parents[0]
    return node.name in _LINEAR or (node.name in _WEIGHING and bool(node.parameters))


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
    if place and len(place.sizes) == 1 and len(reduced) == batch:
        place = place.as_one_capsule()
    if place is None or len(place.sizes) != 2 or place.sizes[0] * batch != len(reduced):
        return None
    return place, source
