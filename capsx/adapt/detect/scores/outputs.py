"""What one of a module's outputs would mean, if it were the class scores."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from capsx.adapt.detect.scores.class_capsules import (
    arranged,
    measured_capsules,
    place_of,
    squash_of,
)
from capsx.adapt.detect.scores.experiments import Recorded, extremes, follows, is_layer, scores_for
from capsx.adapt.detect.squashes import Squash, sums_to_one
from capsx.adapt.record.graph import ADDITIONS, Graph, Node, moved_from, reach
from capsx.adapt.run.places import Place, Scores, is_in_unit_range
from capsx.core import Task

_FAR_BELOW_ONE = 0.75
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
    heads: int = 1  #: how many layers of capsules the scores are made from; `capsules` is the first
    #: Whether the scores are the capsules' own activations, and not a mixture or a head's.
    are_activations: bool = False
    range_advice: str | None = None  #: as in `Scores`
    task: Task = field(kw_only=True)

    @property
    def has_thresholds(self) -> bool:
        """Whether each value decides for itself, so that its scale matters and not its rank."""
        return self.place.sizes[0] == 1 or not self.task.decides_by_order()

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
        return final_steps(self.source)[-1]

    @property
    def is_head(self) -> bool:
        """Whether the values come from a dense layer or a convolution of their own."""
        return not self.is_lengths and _ends_in_weights(self.origin)

    def values(self, batch: int) -> Tensor:
        """The recorded scores, as (B, J) in [0, 1]."""
        if self.kind == "lengths" and self.capsules and self.capsules_node:
            return Reading(self.capsules, "capsules", self.capsules_node, task=self.task).values(
                batch
            )
        return self.scores().convert(self.place.read(self.source.value.detach(), batch))

    def stays_in_range(self, batch: int, squashes: list[Squash]) -> bool | None:
        """Whether its scores stay in [0, 1] whatever the last layers give. None if it is unknown."""
        if self.kind == "logits":
            return True
        if not is_in_unit_range(self.values(batch)):
            return False
        if self.kind == "lengths" and self.capsules and self.capsules_node:
            inner = Reading(self.capsules, "capsules", self.capsules_node, task=self.task)
            return inner.stays_in_range(batch, squashes)
        trials = extremes(self.source, squashes)
        if trials is None:
            return None
        convert = self.scores().convert
        return all(is_in_unit_range(convert(self.place.read(each, batch))) for each in trials)

    def scores(self) -> Scores:
        """What later passes need, which keeps no recorded tensor alive."""
        return Scores(
            self.place, self.kind, self.capsules, range_advice=self.range_advice, task=self.task
        )


def read_output(
    graph: Graph, keys: tuple[Any, ...], tensor: Tensor, squashes: list[Squash], task: Task
) -> Reading | None:
    """None if it has not the shape of scores, or does not depend on the image."""
    node = graph.node_of(tensor)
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
    if place is None or (len(place.sizes) == 2 and _stacks_lengths(node, squashes, graph)):
        return None
    if len(place.sizes) == 2 or _is_one_capsule(node, place, squashes):
        place = arranged(node, place, squashes)
        reading = Reading(place, "capsules", node, place, node, task=task)
    else:
        reading = _read_vector(Recorded(node, place), squashes, graph, task)
    if decided_by and reading.stays_in_range(graph.batch, squashes) is False:
        reading.kind = "logits"  # the module returns no scores that a hint could name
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


def _decided_by(node: Node, chosen: Tensor) -> Node | None:
    """The values whose argmax gave these classes."""
    for step in reversed(reach([node], lambda each: [] if each.name in _CHOICES else each.parents)):
        if step.name not in _CHOICES or not step.parents or step.parents[0].tap is None:
            continue
        if step.value.flatten().tolist() == chosen.tolist():
            return step.parents[0]
    return None


def _stacks_lengths(node: Node, squashes: list[Squash], graph: Graph) -> bool:
    """Whether it is several heads' lengths, which only the user can join, and so no capsules."""
    parts = [part for part in moved_from(node) if not part.moves]
    places = [place_of(part.tap, part.value, graph.batch) for part in parts]
    return len(parts) > 1 and all(
        place
        and len(place.sizes) == 1
        and measured_capsules(Recorded(part, place), squashes, graph)
        for part, place in zip(parts, places, strict=True)
    )


def _is_one_capsule(node: Node, place: Place, squashes: list[Squash]) -> bool:
    """Whether a row of values is a squashed vector, and so not one score for each class."""
    squash = squash_of(node, squashes)
    if squash is None or place.sizes == (1,):
        return False
    is_whole = squash.after.value.numel() == node.value.numel()
    along_row = squash.after.value.shape[squash.axis] == place.sizes[0]
    return is_whole and along_row and bool(node.value.ndim > 2 or node.value.min() < 0)


def _read_vector(output: Recorded, squashes: list[Squash], graph: Graph, task: Task) -> Reading:
    """The output as it is, unless it only rescales lengths or activations that lie in [0, 1]."""
    node, place = output.node, output.place
    whole = _as_it_is(output, squashes, graph.batch, task)
    softmaxed = is_softmax(whole, graph.batch)
    # Values that were shifted or scaled are logits, whose thresholds the values before that lack.
    may_look_inside = softmaxed or not whole.has_thresholds

    if capsules := measured_capsules(output, squashes, graph):
        own, source = capsules.place, capsules.node
        tried = torch.linspace(0.3, 0.7, place.sizes[0])
        found = scores_for(tried, capsules, output, graph.batch)
        if found is not None and torch.allclose(found, tried, atol=1e-3):
            return Reading(place, "lengths", node, own, source, task=task)
        lengths = Reading(own, "capsules", source, own, source, softmaxed, task=task)
        if may_look_inside and (
            lengths.stays_in_range(graph.batch, squashes) is not False
            or is_far_below_one(lengths, squashes, graph.batch)
        ):
            return lengths
        return replace(whole, capsules=own, capsules_node=source)
    if whole.kind != "activations" and may_look_inside:
        for step in final_steps(node):
            inner = place_of(step.tap, step.value, graph.batch) if step.name == "sigmoid" else None
            if (
                inner
                and inner.sizes == place.sizes
                and follows(output, Recorded(step, inner), graph)
            ):
                return Reading(inner, "activations", step, softmaxed=softmaxed, task=task)
    return whole


def is_softmax(reading: Reading, batch: int) -> bool:
    """Whether it has several values for each image, which add up to 1."""
    if not reading.kind.endswith("probabilities") or reading.place.sizes == (1,):
        return False
    if reading.task.decides_by_order():
        return True
    # Sigmoids that are sure of one class add up to 1 as well.
    return sums_to_one(reading.values(batch), 1) and not ends_in_sigmoid(reading)


def ends_in_sigmoid(reading: Reading) -> bool:
    computing = (step for step in final_steps(reading.source) if not step.moves)
    return next(computing, reading.source).name in ("sigmoid", "sigmoid_")


def is_far_below_one(lengths: Reading, squashes: list[Squash], batch: int) -> bool:
    """Whether they are short, and squashed along another axis, which bounds them only loosely."""
    is_squashed = lengths.is_lengths and squash_of(lengths.origin, squashes) is not None
    return is_squashed and bool(lengths.values(batch).max() < _FAR_BELOW_ONE)


def _as_it_is(output: Recorded, squashes: list[Squash], batch: int, task: Task) -> Reading:
    node, place = output.node, output.place
    values = place.read(node.value.detach(), batch)
    reading = Reading(place, "activations", node, task=task)
    if values.shape[1] > 1:
        if values.min() >= 0 and sums_to_one(values, 1):
            return replace(reading, kind="probabilities")
        if values.logsumexp(dim=1).abs().max() < 1e-4:
            return replace(reading, kind="log-probabilities")
    is_logarithm = {step.name for step in final_steps(node)} & {"log", "log_sigmoid"}
    if reading.has_thresholds and is_logarithm and values.max() <= 0:
        return replace(reading, kind="log-probabilities")
    if reading.stays_in_range(batch, squashes) is False:
        reading.kind = "logits"
    return reading


def _ends_in_weights(node: Node) -> bool:
    """Whether it is a layer's output, at most rectified, pooled, moved or added to since."""

    def before(step: Node) -> list[Node]:
        passes_on = step.moves or step.name in ("mean", "relu", *ADDITIONS) or "pool" in step.name
        return step.parents if passes_on else []

    return any(map(is_layer, reach([node], before)))


def final_steps(node: Node) -> list[Node]:
    """Back from the output, through all that makes one value per class of one other such tensor."""
    steps = [node]
    while not is_layer(steps[-1]):
        alike = [p for p in steps[-1].parents if p.value.numel() == node.value.numel()]
        if len(alike) != 1:
            break
        steps.append(alike[0])
    return steps
