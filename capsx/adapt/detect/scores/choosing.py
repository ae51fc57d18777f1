"""Which of a module's outputs gives the class scores."""

import torch

from capsx.adapt.detect.recording import Hints
from capsx.adapt.detect.scores.class_capsules import (
    capsules_under,
    is_last_layer,
    is_squashed_across,
    squash_of,
)
from capsx.adapt.detect.scores.hints import (
    SCORES_FUNCTION,
    argument_for,
    expression_for,
    key_of,
    list_outputs,
    may_be_one_capsule,
    of_kind,
    told_capsules,
    with_classes,
)
from capsx.adapt.detect.scores.outputs import Reading, chosen_classes, cut_off_by, read_output
from capsx.adapt.detect.scores.rivals import contenders
from capsx.adapt.detect.squashes import Squash
from capsx.adapt.record.graph import Graph, Node
from capsx.adapt.run.places import KINDS, Place
from capsx.core import CapsxError
from capsx.runtime.watching import tensors_in

DESCRIPTIONS = {
    "capsules": "the lengths of the class capsules",
    "lengths": "the output, which is the lengths of the class capsules",
    "activations": "activations from 0 to 1, taken as they are (if they are logits, say scores='logits')",
    "probabilities": "the output, which is probabilities",
    "log-probabilities": "the exponential of the output, which is log-probabilities",
    "logits": "a softmax of the output, taken to be logits (if not, say scores='activations')",
}
_BINARY_DESCRIPTIONS = {
    "capsules": "the length of the one capsule",
    "lengths": "the length of the one capsule",
    "activations": "the output (if it is a logit, say scores='logits')",
    "probabilities": "the output",
    "log-probabilities": "the exponential of the output",
    "logits": "the sigmoid of the output, taken to be a logit (if not, say scores='activations')",
}


def find_scores(graph: Graph, squashes: list[Squash], hints: Hints, image_size: int) -> Reading:
    """The one reading of the outputs that is the prediction. It refuses to guess between two."""
    outputs = list(tensors_in(graph.output))
    every = []
    for keys, tensor in outputs:
        is_image = tensor.numel() == graph.batch * image_size and len(outputs) > 1
        reading = None if is_image else read_output(graph, keys, tensor, squashes)
        if reading:
            every.append(reading)

    readings, kind = every, hints.scores if hints.scores in KINDS else None
    is_named = hints.scores is not None and (not kind or any(k[:1] == (kind,) for k, _ in outputs))
    if is_named:
        key = key_of(graph, hints.scores, "scores")
        readings = [reading for reading in readings if reading.keys[0] == key]
    if kind:
        readings = of_kind(readings, str(kind), graph, squashes)
    if hints.classes is not None and readings:
        readings = with_classes(readings, hints.classes, graph)

    left = contenders(readings, graph, squashes)
    if len(left) != 1:
        raise _question(left, graph)
    (best,) = left
    if not is_named:
        _check_against_choices(best, every, graph)
    if not kind:
        _check_axes(best, graph, squashes, hints)
    _reattach(best, graph)
    _detect_capsules(best, every, graph, squashes, hints)
    return best


def describe_scores(reading: Reading) -> str:
    if reading.scores().is_binary:
        return f"2 classes, as 1 - p and p, where p is {_BINARY_DESCRIPTIONS[reading.kind]}"
    return f"{reading.num_classes} classes; {DESCRIPTIONS[reading.kind]}"


def _question(readings: list[Reading], graph: Graph) -> CapsxError:
    start = f"Cannot tell which output holds the class scores ({list_outputs(graph)})."
    if not readings:
        return CapsxError(f"{start} Give scores= {SCORES_FUNCTION}.")
    options = [
        f"scores={argument_for(reading.keys, graph.output)} for the "
        f"{'capsule lengths' if reading.is_lengths else reading.kind} of "
        f"{reading.num_classes} classes"
        for reading in readings
    ]
    return CapsxError(f"{start} Say {', or '.join(options)}.")


def _check_against_choices(best: Reading, every: list[Reading], graph: Graph) -> None:
    """A class that the module chose in a way that cannot be traced must be the scores' best."""
    values, read = best.values(graph.batch), {reading.keys for reading in every}
    for keys, tensor in tensors_in(graph.output):
        chosen = chosen_classes(tensor, graph.batch)
        if keys in read or chosen is None or graph.node_of(tensor) is None:
            continue
        fits = tensor[0].numel() in (1, best.num_classes)
        if not fits or chosen.min() < 0 or chosen.max() >= best.num_classes:
            continue
        if (values.gather(1, chosen.long()[:, None]) < values.amax(1, keepdim=True)).any():
            argument = argument_for(best.keys, graph.output)
            raise CapsxError(
                f"Output {keys[0]!r} looks like the predicted class, but output {best.keys[0]!r} "
                f"scores other classes highest. Say scores={argument} if those are the scores, "
                f"or give scores= {SCORES_FUNCTION}."
            )


def _check_axes(best: Reading, graph: Graph, squashes: list[Squash], hints: Hints) -> None:
    """Ask where the shape of the output can be read in two ways."""
    if may_be_one_capsule(best) and hints.classes is None:
        raise CapsxError(
            f"Cannot tell whether the output ({list_outputs(graph)}) is one capsule, for two classes, "
            f"or {best.num_classes} logits. Say scores='capsules' or scores='logits'."
        )
    place, squash = best.place, squash_of(best.source, squashes)
    is_square = len(place.sizes) == 2 and place.sizes[0] == place.sizes[1]
    if not (squash and is_square and isinstance(place.where, tuple)):
        return
    squashed = squash.after.value.detach().norm(dim=squash.axis).flatten().sort().values
    across = place.read(best.source.value.detach(), graph.batch).norm(dim=1).flatten().sort().values
    if squashed.shape == across.shape and torch.allclose(squashed, across, rtol=1e-5, atol=0):
        _batch, first, second = place.axes
        tensor = expression_for(best.keys, graph.output)
        raise CapsxError(
            f"Cannot tell which axis of the capsules ({list_outputs(graph)}) holds the classes: they "
            f"are squashed along axis {first}. Say scores=lambda out: {tensor}.norm(dim={first}) "
            f"if that is the axis of dimensions, or scores=lambda out: {tensor}.norm(dim={second})."
        )


def _reattach(best: Reading, graph: Graph) -> None:
    detaches = cut_off_by(best.source)
    if detaches is None:
        raise CapsxError(
            f"The scores ({list_outputs(graph)}) are computed with gradients switched off. Take "
            f"torch.no_grad() out of forward, or give scores= {SCORES_FUNCTION}."
        )
    best.detaches = [node.tap for node in detaches if node.tap]


def _detect_capsules(
    best: Reading, every: list[Reading], graph: Graph, squashes: list[Squash], hints: Hints
) -> None:
    """Give the reading the capsules that the user named, or that lie beside or under its scores."""
    found: tuple[Place, Node] | None = None
    if hints.capsules is not None:
        found = told_capsules(graph, hints.capsules, squashes)
    elif best.capsules is None:
        returned = [
            (reading.capsules, reading.source)
            for reading in every
            if reading.capsules and reading.kind == "capsules"
        ]
        beside = [each for each in returned if each[0].sizes[0] == best.place.sizes[0]]
        beside = [each for each in beside if is_last_layer(each[1], squashes, graph)] or beside
        if len(beside) == 1:
            found = beside[0]
        elif best.is_head:
            found = capsules_under(best.origin, graph.batch, squashes)
    if found:
        best.capsules, best.capsules_node = found
        count, dimensions = best.capsules.sizes
        is_turned = 1 < count != dimensions == best.num_classes
        if is_turned and squash_of(best.capsules_node, squashes) is None:
            best.capsules = best.capsules.transposed()
    if best.capsules and best.capsules_node:
        squash = squash_of(best.capsules_node, squashes)
        best.squashed_across = bool(squash and is_squashed_across(squash, best.capsules))
