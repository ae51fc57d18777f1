"""Finding the couplings, and checking that the routing can be frozen for vote-map."""

import torch
from torch import Tensor

from capsx.adapt.detect.comparing import agree
from capsx.adapt.detect.recording import Hints, Recording, calls_of
from capsx.adapt.detect.squashes import Squash, first_squashes
from capsx.adapt.findings import Finding
from capsx.adapt.record.graph import Node
from capsx.adapt.run.freezing import RoutingTaps
from capsx.adapt.run.wrapped import Wrapped
from capsx.runtime.seeding import seeded

_COUPLINGS = {"softmax", "log_softmax", "exp", "sigmoid"}


def settle_routing(model: Wrapped, recording: Recording, hints: Hints) -> None:
    """Tell the model where it squashes and couples, so that it can offer a frozen trace."""
    couplings = []
    for name in hints.couplings:
        couplings += [result for _, result in calls_of(recording.graph, name, "couplings")]
    if recording.squashes:
        couplings += _find_couplings(recording)
    if couplings and _is_over_children(couplings[-1], model.num_classes):
        model.findings.add(Finding.SOFTMAX_AXIS)
    model.routing_taps = _taps(recording.squashes, couplings)
    if recording.squashes or hints.couplings:
        model.provides.add("frozen")
        if not _freezing_keeps_scores(model, recording.images):
            model.provides.remove("frozen")
            model.routing_taps = RoutingTaps()
    model.lacks["frozen"] = (
        "its squash and couplings were not found; name their modules with squash= and couplings="
    )


def check_freezing(model: Wrapped, recording: Recording, hints: Hints) -> None:
    """Withdraw the frozen trace unless it is exact, or the user named the couplings."""
    if "frozen" in model.provides and not hints.couplings:
        checkable = model.layout and model.scores.kind in ("lengths", "capsules")
        if not (checkable and _is_sum_of_votes(model, recording)):
            model.provides.remove("frozen")
            model.lacks["frozen"] = (
                "with the squashes and couplings that were found held, the score is not a sum "
                "of votes; name their modules with squash= and couplings="
            )
    if "frozen" in model.provides:
        squashes, couplings = model.routing_taps.squashes, model.routing_taps.couplings
        model.found["vote-map"] = f"holds {len(squashes)} squashes and {len(couplings)} couplings"
    else:
        model.found["vote-map"] = f"not applicable: {model.lacks['frozen']}"


def _after_primary_squash(recording: Recording) -> list[Node]:
    primary = [squash.after for squash in first_squashes(recording.squashes)]
    return recording.graph.descendants(*primary)


def _find_couplings(recording: Recording) -> list[Node]:
    """Softmaxes and their like between the primary squash and the last one."""
    routed = set(_after_primary_squash(recording))
    end = recording.squashes[-1].after.order
    between = [node for node in recording.nodes if node in routed and node.order < end]
    return [node for node in between if node.name in _COUPLINGS]


def _taps(squashes: list[Squash], couplings: list[Node]) -> RoutingTaps:
    taps = RoutingTaps(couplings=[node.tap for node in couplings if node.tap])
    for squash in squashes:
        before, after = squash.before, squash.after
        if before.tap:
            taps.squash_inputs.append((before.tap, squash.axis))
        if before.tap and after.tap and before.differentiable and after.differentiable:
            taps.squashes.append((before.tap, after.tap, squash.axis))
    return taps


def _is_over_children(coupling: Node, classes: int) -> bool:
    """Whether it is a softmax that has an axis of classes, but adds up to 1 along another."""
    values = coupling.value.detach()
    if coupling.name != "softmax" or classes not in values.shape:
        return False
    normalised_sizes = []
    for axis, size in enumerate(values.shape):
        if size > 1 and (values.sum(dim=axis) - 1).abs().max() < 1e-4:
            normalised_sizes.append(size)
    return bool(normalised_sizes) and classes not in normalised_sizes


def _freezing_keeps_scores(model: Wrapped, images: Tensor) -> bool:
    """Freezing must change gradients only."""
    try:
        with torch.no_grad(), seeded(0):
            frozen = model.trace(images, frozen=True).scores
    except Exception:  # the taps do not fit this pass
        return False
    with torch.no_grad(), seeded(0):
        return agree(frozen, model.trace(images).scores, 1e-3)


def _is_sum_of_votes(model: Wrapped, recording: Recording) -> bool:
    """Frozen rightly, a length is the sum of its primary capsules' terms and those of any biases."""
    additions = [node for node in _after_primary_squash(recording) if node.name in ("add", "iadd")]
    biases = {parameter for node in additions for parameter in node.parameters}
    for bias in biases:
        bias.requires_grad_()
    trace = model.trace(recording.images[:1].clone().requires_grad_(), frozen=True)
    score = trace.scores.max()
    sources = [trace.layers["primary"], *biases]
    gradients = torch.autograd.grad(score, sources, materialize_grads=True)
    terms = [(source * gradient).sum() for source, gradient in zip(sources, gradients, strict=True)]
    for bias in biases:
        bias.requires_grad_(False)
    return agree(torch.stack(terms).sum().detach(), score.detach(), 1e-3)
