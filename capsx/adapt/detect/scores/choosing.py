"""Which of a module's outputs gives the class scores."""

from contextlib import suppress
from dataclasses import replace

import torch

from capsx.adapt.detect.recording import Hints
from capsx.adapt.detect.scores.class_capsules import (
    capsules_in,
    centres_of_votes,
    for_each_class,
    is_last_layer,
    is_squashed_across,
    squash_of,
    squashed_heads,
)
from capsx.adapt.detect.scores.experiments import Recorded
from capsx.adapt.detect.scores.hints import (
    SCORES_FUNCTION,
    argument_for,
    bounding_steps,
    expression_for,
    function_for,
    is_usable,
    key_of,
    list_outputs,
    may_be_one_capsule,
    of_kind,
    told_capsules,
    with_classes,
)
from capsx.adapt.detect.scores.outputs import (
    Reading,
    chosen_classes,
    ends_in_sigmoid,
    is_softmax,
    read_output,
)
from capsx.adapt.detect.scores.rivals import contenders
from capsx.adapt.detect.squashes import Squash
from capsx.adapt.record.graph import Graph
from capsx.adapt.run.places import KINDS, is_in_unit_range
from capsx.core import CapsxError
from capsx.drawing.words import counted
from capsx.runtime.watching import tensors_in

DESCRIPTIONS = {
    "capsules": "the lengths of the class capsules",
    "lengths": "the output, which is the lengths of the class capsules",
    "activations": "activations from 0 to 1, taken as they are (if they are logits, say scores='logits')",
    "probabilities": "the output, which is probabilities",
    "log-probabilities": "the exponential of the output, which is log-probabilities",
    "logits": "{function} of the output, taken to be logits (if not, say scores='activations')",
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
    """The one reading of the outputs that is the prediction, with its capsules."""
    outputs = list(tensors_in(graph.output))
    every = []
    for keys, tensor in outputs:
        is_image = tensor.numel() == graph.batch * image_size and len(outputs) > 1
        reading = None if is_image else read_output(graph, keys, tensor, squashes, hints.task)
        if reading:
            every.append(reading)
    best = _choose(every, graph, squashes, hints)
    _refuse_softmax_under_thresholds(best, graph)
    _check_range(best, every, graph, squashes, hints)
    _detect_capsules(best, every, graph, squashes, hints)  # it leaves the scores as they are
    return best


def _choose(every: list[Reading], graph: Graph, squashes: list[Squash], hints: Hints) -> Reading:
    """It refuses to guess between two."""
    outputs = list(tensors_in(graph.output))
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
        raise _question(left, graph, squashes)
    (best,) = left
    if not is_named:
        _check_against_choices(best, every, graph, squashes)
    if not kind:
        _check_axes(best, graph, squashes, hints)
    return best


def describe_scores(reading: Reading) -> str:
    if reading.scores().is_binary:
        return f"2 classes, as 1 - p and p, where p is {_BINARY_DESCRIPTIONS[reading.kind]}"
    count, function = counted(reading.num_classes, "class", "classes"), f"a {reading.task.link}"
    if reading.kind == "logits" and len(reading.place.sizes) == 2:
        return f"{count}; {function} of {DESCRIPTIONS['capsules']}"
    return f"{count}; {DESCRIPTIONS[reading.kind].format(function=function)}"


def suits_any_task(reading: Reading, graph: Graph) -> bool:
    """Whether the scores are an output as it is, in which each class speaks for itself."""
    is_output = any(graph.node_of(each) is reading.source for _, each in tensors_in(graph.output))
    are_sigmoids = reading.kind == "activations" and ends_in_sigmoid(reading)
    return is_output and not reading.has_thresholds and (reading.is_lengths or are_sigmoids)


def describe_decision(reading: Reading) -> str | None:
    """A word for a dense layer under a sigmoid, which is how networks of several labels end."""
    if reading.has_thresholds or reading.kind == "logits":
        return None
    if not (reading.is_head and ends_in_sigmoid(reading)):
        return None
    return (
        "the class with the highest score, unless the data has several labels (the network ends in "
        "a sigmoid; if an image may always have several classes, say task='multilabel')"
    )


def _refuse_softmax_under_thresholds(best: Reading, graph: Graph) -> None:
    if best.has_thresholds and is_softmax(best, graph.batch):
        raise CapsxError(
            f"The scores of each image add up to 1, as after a softmax, so they cannot say of each "
            f"class whether it is there, as the task {best.task} needs. Wrap the network without "
            "its softmax, or name another output with scores=."
        )


def _question(readings: list[Reading], graph: Graph, squashes: list[Squash]) -> CapsxError:
    start = f"Cannot tell which output holds the class scores ({list_outputs(graph)})."
    if not readings:
        return CapsxError(f"{start} Give scores= {SCORES_FUNCTION}.")
    options = [
        f"scores={argument_for(reading, graph, squashes)} for the "
        f"{'capsule lengths' if reading.is_lengths else reading.kind} of "
        f"{reading.num_classes} classes"
        for reading in readings
    ]
    return CapsxError(f"{start} Say {', or '.join(options)}.")


def _check_against_choices(
    best: Reading, every: list[Reading], graph: Graph, squashes: list[Squash]
) -> None:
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
            argument = argument_for(best, graph, squashes)
            raise CapsxError(
                f"Output {keys[0]!r} looks like the predicted class, but output {best.keys[0]!r} "
                f"scores other classes highest. Say scores={argument} if those are the scores, "
                f"or give scores= {SCORES_FUNCTION}."
            )


def _check_axes(best: Reading, graph: Graph, squashes: list[Squash], hints: Hints) -> None:
    """Ask where the shape of the output can be read in two ways."""
    if may_be_one_capsule(best) and hints.classes is None:
        one = replace(best, place=best.place.as_one_capsule(), kind="capsules")
        is_short = is_usable(one, graph.batch, squashes)
        as_capsule = "'capsules'" if is_short else function_for(one, graph, squashes)
        raise CapsxError(
            f"Cannot tell whether the output ({list_outputs(graph)}) is one capsule, for two classes, "
            f"or {best.num_classes} logits. Say scores={as_capsule} or scores='logits'."
        )
    place, squash = best.place, squash_of(best.source, squashes)
    is_square = len(place.sizes) == 2 and place.sizes[0] == place.sizes[1]
    if not (squash and is_square and isinstance(place.where, tuple)):
        return
    squashed = squash.after.value.detach().norm(dim=squash.axis).flatten().sort().values
    across = place.read(best.source.value.detach(), graph.batch).norm(dim=1).flatten().sort().values
    if squashed.shape == across.shape and torch.allclose(squashed, across, rtol=1e-5, atol=0):
        first, second = (
            _lengths_function(replace(best, place=each), graph, squashes)
            for each in (place.transposed(), place)
        )
        raise CapsxError(
            f"Cannot tell which axis of the capsules ({list_outputs(graph)}) holds the classes: they "
            f"are squashed along axis {place.axes[1]}. Say scores={first} if that is the axis of "
            f"dimensions, or scores={second}."
        )


def _lengths_function(capsules: Reading, graph: Graph, squashes: list[Squash]) -> str:
    is_short = is_usable(capsules, graph.batch, squashes)
    norm = f".norm(dim={capsules.place.axes[-1]})" if is_short else ""
    return function_for(capsules, graph, squashes) + norm


def _check_range(
    best: Reading, every: list[Reading], graph: Graph, squashes: list[Squash], hints: Hints
) -> None:
    """Ask if the scores can leave [0, 1]. Where that is not settled, every pass checks them."""
    if best.stays_in_range(graph.batch, squashes) or best.from_choice:
        return
    steps = bounding_steps(best, graph)
    advice = f"Say scores=lambda out: {expression_for(best.keys, graph.output)}{steps} to wrap"
    if hints.has_scores_function:
        advice = f"End the function that you give as scores= with {steps}"
    elif not best.has_thresholds:
        with suppress(CapsxError):
            as_logits = _choose(every, graph, squashes, replace(hints, scores="logits"))
            if as_logits.keys == best.keys and as_logits.place.sizes == best.place.sizes:
                advice = "Say scores='logits' to wrap, for a softmax of them"
    advice += ", which keeps the order of the classes."
    values = best.values(graph.batch)
    is_vouched_for = not best.is_lengths and is_in_unit_range(values)
    if not is_vouched_for and not is_usable(best, graph.batch, squashes):
        what = "capsule lengths" if best.is_lengths else best.kind
        raise CapsxError(
            f"Scores must lie in [0, 1], but nothing keeps these {what} there "
            f"({list_outputs(graph)}; the highest is {values.max():.3g}). {advice} If they are "
            f"no {what}, give scores= {SCORES_FUNCTION}."
        )
    best.range_advice = advice


def _detect_capsules(
    best: Reading, every: list[Reading], graph: Graph, squashes: list[Squash], hints: Hints
) -> None:
    """Give the reading the capsules that the user named, or that lie beside or under its scores."""
    scores, heads = Recorded(best.source, best.place), []
    if hints.capsules is not None:
        place, node = told_capsules(graph, hints.capsules, squashes)
        heads = [Recorded(node, place)]
    elif best.capsules is None:
        heads = _last_capsules(best, every, graph, squashes)
    if heads:
        found, best.heads = heads[0], len(heads)
        is_squashed = squash_of(found.node, squashes) is not None
        count, dimensions = found.place.sizes
        is_plain = len(found.place.axes) == 3 and not found.place.rows and not is_squashed
        if is_plain and 1 < count != dimensions == best.num_classes:
            found = Recorded(found.node, found.place.transposed())
        if not best.is_head:
            if not found.place.rows:
                found = for_each_class(found, scores, graph.batch, is_squashed) or found
            best.are_activations = len(heads) == 1 and not is_squashed
        best.capsules, best.capsules_node = found.place, found.node
    if best.capsules and best.capsules_node:
        squash = squash_of(best.capsules_node, squashes)
        best.squashed_across = bool(squash and is_squashed_across(squash, best.capsules.whole()))


def _last_capsules(
    best: Reading, every: list[Reading], graph: Graph, squashes: list[Squash]
) -> list[Recorded]:
    """Those of each head that the scores are made from, or else the only ones that are returned."""
    beside = [
        Recorded(reading.source, reading.place)
        for reading in every
        if reading.kind == "capsules" and reading.place.sizes[0] == best.place.sizes[0]
    ]
    beside = [each for each in beside if is_last_layer(each.node, squashes, graph)] or beside
    heads = squashed_heads(best.source, squashes, graph.batch, best.is_head)
    if len(beside) == 1 and len(heads) <= 1:
        return beside
    if best.is_head:
        head = best.origin
        is_shared = head.name == "linear" and head.value.ndim == 3 and head.value.shape[-1] == 1
        under = capsules_in(head.parents[0], graph.batch, squashes) if is_shared else None
        return heads or ([Recorded(under[1], under[0])] if under else [])
    fitting = [each for each in heads if each.place.sizes[0] >= best.place.sizes[0]]
    return fitting or centres_of_votes(Recorded(best.source, best.place), graph)
