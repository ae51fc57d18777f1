"""Which of a module's outputs gives the class scores, and where the class capsules are."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from capsx.adapt.detect.squashes import Squash
from capsx.adapt.record.graph import Graph, Node, moved_from, tensors_in
from capsx.adapt.record.taps import Tap
from capsx.core import CapsxError
from capsx.core.errors import unknown_name

KINDS = ("lengths", "activations", "probabilities", "log-probabilities", "logits", "capsules")
_NORMS = {"norm", "linalg_norm", "linalg_vector_norm"}
_SQUARES = {"pow", "square", "mul"}


@dataclass
class Place:
    """A tensor that holds (B, J) or (B, J, D), perhaps in another order and with axes of size 1."""

    where: Tap | tuple[Any, ...]  #: inside the network, or the keys to it in the output
    axes: tuple[int, ...]
    sizes: tuple[int, ...]  #: (J,) or (J, D)

    def read(self, tensor: Tensor, count: int) -> Tensor:
        moved = tensor.movedim(self.axes, tuple(range(len(self.axes))))
        if moved.shape[: len(self.axes)] != (count, *self.sizes):
            raise CapsxError(
                f"The model gave a tensor of {tuple(tensor.shape)} for {count} images."
            )
        return moved.reshape(count, *self.sizes)


@dataclass
class Scores:
    place: Place
    kind: str
    source: Node | None  #: what the scores are made from
    capsules: Place | None = None
    capsules_node: Node | None = None
    softmaxed: bool = False

    def convert(self, values: Tensor) -> Tensor:
        """To (B, J) in [0, 1]."""
        if self.kind == "capsules":
            return torch.linalg.vector_norm(values, dim=-1)
        if self.kind == "logits":
            return values.softmax(dim=1)
        return values.exp() if self.kind == "log-probabilities" else values


def _place(where: Any, tensor: Tensor, batch: int, dim_axis: int | None = None) -> Place | None:
    axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
    first = next((axis for axis in axes if tensor.shape[axis] == batch), None)
    if first is None or len(axes) not in (2, 3) or not tensor.is_floating_point():
        return None
    rest = sorted((axis for axis in axes if axis != first), key=lambda axis: axis == dim_axis)
    return Place(where, (first, *rest), tuple(tensor.shape[axis] for axis in rest))


def find_scores(
    graph: Graph, squashes: list[Squash], choice: Any, image_size: int, classes: int | None
) -> Scores:
    """`choice` is an output's index or key, or one of `KINDS`."""
    outputs = list(tensors_in(graph.output))
    listed = ", ".join(f"{path[0] if path else 'one'} of {tuple(t.shape)}" for path, t in outputs)
    if choice is not None and choice not in KINDS:
        keys = list(dict.fromkeys(path[0] for path, _ in outputs if path))
        key = (
            keys[choice] if isinstance(choice, int) and -len(keys) <= choice < len(keys) else choice
        )
        if key not in keys:
            raise unknown_name("output for scores=", choice, [*map(str, keys), *KINDS])
        outputs = [(path, tensor) for path, tensor in outputs if path[0] == key]
    found = []
    for path, tensor in outputs:
        place = _place(path, tensor, graph.batch)
        is_image = tensor.numel() == graph.batch * image_size and len(outputs) > 1
        if place and tensor.requires_grad and not is_image:
            read = _from_capsules if len(place.sizes) == 2 else _from_vector
            found.append(read(graph, graph.node_of(tensor), place, tensor.detach(), squashes))
    fitting = [scores for scores in found if classes in (None, scores.place.sizes[0])]
    if found and not fitting:
        raise CapsxError(f"classes= has {classes} names, but the model's outputs are: {listed}.")
    best = _most_likely(fitting, squashes)
    if len(best) != 1:
        raise CapsxError(
            f"Cannot tell which output holds the class scores (for {graph.batch} images: "
            f"{listed or 'no tensor'}). Name it with scores=: an index, a key, or a function from "
            "the output to a differentiable (B, classes)."
        )
    (scores,) = best
    if choice in KINDS:
        return _as_told(scores, choice, outputs, graph.batch)
    beside = [s for s in found if s.capsules and s.capsules.sizes[0] == scores.place.sizes[0]]
    if scores.capsules is None and len(beside) == 1:
        scores.capsules, scores.capsules_node = beside[0].capsules, beside[0].capsules_node
    return scores


def _as_told(scores: Scores, kind: str, outputs: list[Any], batch: int) -> Scores:
    """The output itself, read as the user says."""
    places = (_place(path, tensor, batch) for path, tensor in outputs)
    axes = 2 if kind == "capsules" else 1
    for place in filter(None, places):
        if len(place.sizes) == axes and place.sizes[0] == scores.place.sizes[0]:
            return Scores(place, kind, scores.source, scores.capsules, scores.capsules_node)
    raise CapsxError(f"scores={kind!r} does not fit any output of the model.")


def _most_likely(found: list[Scores], squashes: list[Squash]) -> list[Scores]:
    """Outputs that are the same scores in another form count once."""

    def likelihood(scores: Scores) -> int:
        if isinstance(scores.place.where, Tap) or scores.kind not in ("capsules", "logits"):
            return 3
        last = squashes and scores.source and squashes[-1].after in moved_from(scores.source)
        return 2 if last and scores.kind == "capsules" else int(scores.kind == "logits")

    top = max(map(likelihood, found), default=0)
    best = sorted((s for s in found if likelihood(s) == top), key=lambda s: s.softmaxed)
    if top == 2 and any(
        s.kind == "logits" and s.place.sizes[0] == best[0].place.sizes[0] for s in found
    ):
        return found  # capsules, and a head on them: either could be the prediction
    return list({id(s.capsules_node or s.source or s): s for s in reversed(best)}.values())


def _from_capsules(
    graph: Graph, node: Node | None, place: Place, tensor: Tensor, squashes: list[Squash]
) -> Scores:
    for squash in squashes:
        dim = squash.after.value.shape[squash.axis]
        if node and squash.after in moved_from(node) and place.sizes[0] == dim != place.sizes[1]:
            place = _place(place.where, tensor, graph.batch, place.axes[1]) or place
    return Scores(place, "capsules", node, place, node)


def _from_vector(
    graph: Graph, node: Node | None, place: Place, tensor: Tensor, _: list[Squash]
) -> Scores:
    values = place.read(tensor, graph.batch)
    kind = "activations" if values.min() >= 0 and values.max() <= 1 else "logits"
    steps = _final_steps(node) if node else []
    if kind == "activations" and (values.sum(dim=1) - 1).abs().max() < 1e-4:
        kind = "probabilities"
    elif values.logsumexp(dim=1).abs().max() < 1e-4:
        kind = "log-probabilities"
    elif (
        steps
        and steps[-1].name in ("linear", "addmm")
        and not any(s.name == "sigmoid" for s in steps)
    ):
        kind = "logits"
    softmaxed = kind.endswith("probabilities")

    capsules = _measured_by(steps[-1], graph.batch) if steps else None
    if capsules:
        own, source = capsules
        if kind == "activations" and _equal(
            values, own.read(source.value, graph.batch).norm(dim=-1)
        ):
            return Scores(place, "lengths", node, own, source)
        return Scores(own, "capsules", source, own, source, softmaxed)
    for step in steps if kind != "activations" else ():
        inner = _place(step.tap, step.value, graph.batch)
        if step.name == "sigmoid" and inner:
            return Scores(inner, "activations", step, softmaxed=softmaxed)
    return Scores(place, kind, node)


def _equal(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, atol=1e-3)


def _final_steps(node: Node) -> list[Node]:
    """Back from the output, through all that keeps one value per class."""
    steps = [node]
    while steps[-1].name not in ("linear", "addmm", *_NORMS) or not steps[-1].parents:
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

    place = _place(source.tap, source.value, batch, min(range(source.value.ndim), key=error))
    return (place, source) if place and len(place.sizes) == 2 else None
