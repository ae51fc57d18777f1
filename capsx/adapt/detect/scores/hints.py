"""Naming a module's outputs, and reading them as `scores=`, `classes=` and `capsules=` say."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from capsx.adapt.detect.scores.class_capsules import (
    arranged,
    capsules_in,
    named_capsules,
    place_of,
)
from capsx.adapt.detect.scores.outputs import Reading, is_far_below_one
from capsx.adapt.detect.scores.rivals import contenders
from capsx.adapt.detect.squashes import Squash
from capsx.adapt.record.graph import Graph, Node
from capsx.adapt.run.places import KINDS, Place
from capsx.core import CapsxError
from capsx.core.errors import unknown_name
from capsx.runtime.watching import tensors_in

SCORES_FUNCTION = "a function from the output to (B, classes)"


def list_outputs(graph: Graph) -> str:
    shapes = [
        f"{keys[0] if keys else 'one'} of {tuple(tensor.shape)}"
        for keys, tensor in tensors_in(graph.output)
    ]
    return f"for {graph.batch} images: {', '.join(shapes) or 'no tensor'}"


def key_of(graph: Graph, choice: Any, argument: str) -> Any:
    """The key of the output that the user gave by its index or key."""
    names = list(dict.fromkeys(keys[0] for keys, _ in tensors_in(graph.output) if keys))
    key = choice
    if isinstance(choice, int) and choice not in names:
        positions = range(len(graph.output)) if isinstance(graph.output, list | tuple) else names
        if -len(positions) <= choice < len(positions):
            key = positions[choice]
    if key not in names:
        kinds = KINDS if argument == "scores" else ()
        raise unknown_name(f"output for {argument}=", choice, [*map(str, names), *kinds])
    return key


def argument_for(reading: Reading, graph: Graph, squashes: list[Squash]) -> str:
    """The value of scores= that picks this reading, and brings it into [0, 1]."""
    if is_usable(reading, graph.batch, squashes) and len(reading.keys) == 1:
        return repr(reading.keys[0])
    return function_for(reading, graph, squashes)


def function_for(reading: Reading, graph: Graph, squashes: list[Squash]) -> str:
    steps = "" if is_usable(reading, graph.batch, squashes) else bounding_steps(reading, graph)
    return f"lambda out: {expression_for(reading.keys, graph.output)}{steps}"


def bounding_steps(reading: Reading, graph: Graph) -> str:
    """The calls that bring the reading's output into [0, 1], and keep its classes' order."""
    tensor = dict(tensors_in(graph.output))[reading.keys]
    place = reading.place
    if not isinstance(place.where, tuple):
        place = place_of(reading.keys, tensor, graph.batch) or place
    steps, axis = "", place.axes[1] if place.sizes[0] > 1 else None
    if len(place.sizes) == 2:
        steps = f".norm(dim={place.axes[-1]})"
        axis = axis and axis - (axis > place.axes[-1])
    if reading.has_thresholds:
        return steps + (".tanh()" if reading.is_lengths else ".sigmoid()")
    return f"{steps}.softmax({axis})"


def is_usable(reading: Reading, batch: int, squashes: list[Squash]) -> bool:
    """Whether nothing speaks against its scores' lying in [0, 1]."""
    is_in_range = reading.stays_in_range(batch, squashes) is not False
    return is_in_range or is_far_below_one(reading, squashes, batch)


def expression_for(keys: tuple[Any, ...], output: Any) -> str:
    path = "out"
    for key in keys:
        is_indexed = isinstance(output, Mapping | list | tuple)
        path += f"[{key!r}]" if is_indexed else f".{key}"
        output = output[key] if is_indexed else getattr(output, key)
    return path


def of_kind(
    readings: list[Reading], kind: str, graph: Graph, squashes: list[Squash]
) -> list[Reading]:
    """The outputs that can be of this kind, each read so. Those that look it are preferred."""
    told, alike = [], []
    tensors = dict(tensors_in(graph.output))
    likely = contenders(readings, graph, squashes)
    for reading in readings:
        tensor = tensors[reading.keys]
        place = place_of(reading.keys, tensor, graph.batch)
        node = graph.node_of(tensor) or reading.source
        if place is None or reading.from_choice:
            continue
        if kind == "capsules" and place.sizes != (1,) and (tensor.ndim > 2 or len(readings) == 1):
            place = arranged(node, place, squashes)
            told.append(
                Reading(place, kind, node, place, node, keys=reading.keys, task=reading.task)
            )
        elif kind != "capsules" and len(place.sizes) == 1:
            told.append(replace(reading, place=place, kind=kind, source=node, softmaxed=False))
        elif kind == "logits" and not is_usable(reading, graph.batch, squashes):
            told.append(replace(reading, kind=kind))
        else:
            continue
        alike.append((reading.kind == kind and reading in likely, reading in likely))
    if not told:
        raise CapsxError(
            f"scores={kind!r} does not fit any output of the model ({list_outputs(graph)}). Leave it "
            f"out, or give {SCORES_FUNCTION}."
        )
    return [reading for reading, fit in zip(told, alike, strict=True) if fit == max(alike)]


def with_classes(readings: list[Reading], classes: int, graph: Graph) -> list[Reading]:
    """Those that have so many classes or, failing that, have them along their other axis."""
    fitting = [reading for reading in readings if reading.num_classes == classes]
    turned = []
    for reading in readings:
        place, node = reading.place, reading.source
        if not isinstance(place.where, tuple):
            continue
        if place.sizes == (1, classes):
            row = replace(place, sizes=(classes,))
            turned.append(Reading(row, "logits", node, keys=reading.keys, task=reading.task))
        elif place.sizes[1:] == (classes,):
            turned.append(replace(reading, place=place.transposed(), capsules=place.transposed()))
        elif may_be_one_capsule(reading):
            one = place.as_one_capsule()
            whole = Reading(one, "capsules", node, one, node, keys=reading.keys, task=reading.task)
            if whole.num_classes == classes:
                turned.append(whole)
    if not fitting and not turned:
        counts = " or ".join(map(str, sorted({reading.num_classes for reading in readings})))
        is_binary = any(reading.scores().is_binary for reading in readings)
        binary = " One score stands for two classes: absent, then present." if is_binary else ""
        raise CapsxError(
            f"classes= has {classes} names, but the model's outputs ({list_outputs(graph)}) have "
            f"{counts} classes.{binary} Give that many names, or give scores= {SCORES_FUNCTION}."
        )
    return fitting or turned


def may_be_one_capsule(reading: Reading) -> bool:
    """Whether it is (B, 1, D), and comes from no layer that would make it logits."""
    place, shape = reading.place, reading.source.value.shape
    is_row = len(place.sizes) == len(place.axes) - 1 == 1 and 1 in shape[1 : place.axes[1]]
    return is_row and reading.kind == "logits" and not reading.is_head


def told_capsules(graph: Graph, name: int | str, squashes: list[Squash]) -> tuple[Place, Node]:
    if isinstance(name, str) and not any(k[:1] == (name,) for k, _ in tensors_in(graph.output)):
        return named_capsules(graph, name, squashes)
    key = key_of(graph, name, "capsules")
    for keys, tensor in tensors_in(graph.output):
        node = graph.node_of(tensor)
        found = capsules_in(node, graph.batch, squashes) if node and keys[0] == key else None
        if found:
            return found
    raise CapsxError(
        f"capsules={name!r} is not (B, capsules, dimensions); the outputs are, {list_outputs(graph)}. "
        "Name another, or the module that gives the capsules."
    )
