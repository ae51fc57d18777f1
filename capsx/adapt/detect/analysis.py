"""From one recorded pass of a module to a Wrapped model: the detectors, in their order."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from torch import Tensor

from capsx.adapt.detect.decoder import detect_decoder
from capsx.adapt.detect.habits.batching import detect_batching
from capsx.adapt.detect.habits.devices import note_placing
from capsx.adapt.detect.habits.gradients import check_gradient, find_detaches, record
from capsx.adapt.detect.habits.images import detect_memory_layout
from capsx.adapt.detect.primary.centres import detect_centres
from capsx.adapt.detect.primary.searching import detect_primary
from capsx.adapt.detect.recording import Hints, Recording
from capsx.adapt.detect.routing.holding import check_freezing, detect_routing
from capsx.adapt.detect.routing.routed_layers import detect_routed_layers
from capsx.adapt.detect.scores.choosing import (
    describe_decision,
    describe_scores,
    find_scores,
    suits_any_task,
)
from capsx.adapt.detect.scores.outputs import Reading
from capsx.adapt.detect.squashes import find_squashes, named_squashes
from capsx.adapt.findings import Finding
from capsx.adapt.record.graph import Graph, ancestors
from capsx.adapt.run.caller import Caller
from capsx.adapt.run.wrapped import Wrapped
from capsx.core import NotApplicable
from capsx.runtime.progress import tracked


def analyse(caller: Caller, images: Tensor, hints: Hints) -> Wrapped:
    """Each step fills in a part of the model, and later steps run the model as it then is."""
    graph, gradient_fault = record(caller, images)
    hints = replace(hints, has_scores_function=caller.select is not None)
    squashes = find_squashes(graph.nodes) + named_squashes(graph, hints.squash)
    reading = find_scores(graph, squashes, hints, math.prod(images.shape[1:]))
    model = _model_with_scores(caller, reading)
    model.has_open_task = not hints.names_task and suits_any_task(reading, graph)
    if gradient_fault is None:
        model.scores.detaches, gradient_fault = find_detaches(reading.source)
    model.gradient_fault = gradient_fault

    nodes = ancestors(reading.source)
    by_input = {squash.before: squash for squash in squashes if squash.after in nodes}
    in_order = sorted(by_input.values(), key=lambda squash: squash.after.order)
    recording = Recording(images, graph, nodes, in_order)

    steps: list[Callable[[], object]] = [
        lambda: detect_primary(model, recording, hints, reading),
        lambda: detect_routing(model, recording, hints),
        lambda: detect_batching(model, images),
        lambda: check_gradient(model),
        lambda: check_freezing(model, recording),  # it runs one image, so batching comes first
        lambda: detect_routed_layers(model, recording, reading),
        lambda: _detect_centres_if_possible(model, graph),
        lambda: detect_decoder(model, graph, reading.capsules_node, hints),
        lambda: note_placing(model),
        lambda: detect_memory_layout(model, images),
    ]
    for step in tracked(steps, "Finding the network's parts"):
        step()
    return model


def _detect_centres_if_possible(model: Wrapped, graph: Graph) -> None:
    with suppress(NotApplicable):  # they may have to be measured by a gradient that it lacks
        detect_centres(model, graph)


def _model_with_scores(caller: Caller, reading: Reading) -> Wrapped:
    findings = {Finding.SOFTMAXED} if reading.softmaxed else set()
    if reading.squashed_across:
        findings.add(Finding.SQUASH_AXIS)
    model = Wrapped(caller, reading.scores(), findings)
    model.found["scores"] = describe_scores(reading)
    if decision := describe_decision(reading):
        model.found["prediction"] = decision
    model.found["class capsules"] = "none found"
    model.lacks["class-capsules"] = "none were found; name their module or output with capsules="
    if reading.capsules:
        count, dimensions = reading.capsules.sizes
        model.found["class capsules"] = f"{count} of {dimensions} dimensions"
        if reading.capsules.rows:
            total = reading.capsules.capsule_count
            model.found["class capsules"] += f", of the {total} in their layer"
        if reading.heads > 1:
            model.found["class capsules"] += (
                f", of the first of {reading.heads} heads (capsules= names another)"
            )
        if count != model.num_classes:
            model.found["class capsules"] += ", which are not one for each class"
            model.lacks["class-capsules"] = (
                f"it has {model.num_classes} classes, but its last layer of capsules has {count}"
            )
    return model
