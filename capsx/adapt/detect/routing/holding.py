"""Finding where a model squashes and couples, and whether vote-map may hold them."""

from dataclasses import replace

import torch
from torch import Tensor

from capsx.adapt.detect.recording import Hints, Recording, agree
from capsx.adapt.detect.routing.couplings import find_couplings, is_over_children, named_couplings
from capsx.adapt.detect.squashes import Squash
from capsx.adapt.findings import Finding
from capsx.adapt.record.graph import Node
from capsx.adapt.run.freezing import RoutingTaps
from capsx.adapt.run.wrapped import Wrapped
from capsx.core import VoteSum
from capsx.core.errors import describe
from capsx.drawing.words import counted
from capsx.runtime.seeding import seeded
from capsx.toolkit.vote_sums import measure_vote_sum


def detect_routing(model: Wrapped, recording: Recording, hints: Hints) -> None:
    """Tell the model where it squashes and couples. This runs no pass."""
    found = find_couplings(recording, model.layout.tap if model.layout else None)
    couplings = list(dict.fromkeys(named_couplings(recording, hints.couplings) + found))
    parents = model.scores.capsules.sizes[0] if model.scores.capsules else model.num_classes
    if found and is_over_children(found[-1], recording, parents):
        model.findings.add(Finding.SOFTMAX_AXIS)
    model.routing_taps = _taps(recording.squashes, couplings)


def check_freezing(model: Wrapped, recording: Recording) -> None:
    """Offer a frozen trace if the score is then a sum of votes, and say what vote-map will do."""
    taps = model.routing_taps
    if taps.squashes or taps.couplings:
        if _routes_image_by_image(recording):  # the taps then fit the recorded batch size only
            model.findings.add(Finding.FIXED_BATCH)
            model.caller.smallest_batch, model.caller.fixed_batch = len(recording.images), True
        model.provides.add("frozen")
        vote_sum = _try_freezing(model, recording.images[:1])
    else:
        vote_sum = VoteSum(held=False, exact=False, reason="no squash was found")

    if vote_sum.exact and model.scores.is_binary:
        reason = (
            "the pixel and bias terms add up to p, and for the class 1 - p to that score less 1"
        )
        vote_sum = replace(vote_sum, reason=reason)

    model.vote_sum = vote_sum
    if vote_sum.held:
        squashes = counted(len(taps.squashes), "squash", "squashes")
        held = f"{squashes} and {counted(len(taps.couplings), 'coupling')}"
        model.found["vote-map"] = f"holds {held}; {vote_sum.verdict}"
    else:
        model.provides.discard("frozen")
        model.lacks["frozen"] = vote_sum.reason
        model.found["vote-map"] = str(vote_sum)


def _taps(squashes: list[Squash], couplings: list[Node]) -> RoutingTaps:
    taps = RoutingTaps(couplings=[node.tap for node in couplings if node.tap])
    for squash in squashes:
        before, after = squash.before, squash.after
        if before.tap:
            taps.squash_inputs.append((before.tap, squash.axis))
        if before.tap and after.tap and before.differentiable and after.differentiable:
            taps.squashes.append((before.tap, after.tap, squash.axis))
    return taps


def _routes_image_by_image(recording: Recording) -> bool:
    """Whether a squash works on less than the whole batch, as in a loop over its images."""
    count = len(recording.images)
    shapes = [squash.before.value.shape for squash in recording.squashes]
    return any(all(size % count for size in shape) for shape in shapes)


def _try_freezing(model: Wrapped, image: Tensor) -> VoteSum:
    with torch.no_grad(), seeded(0, model.device):
        scores = model(image)
    try:
        with torch.no_grad(), seeded(0, model.device):
            (frozen,) = model.read(image, [model.scores.place], frozen=True)
        if not agree(frozen, scores, 1e-3):
            return VoteSum(False, False, "holding its squashes and couplings changes its scores")
        return measure_vote_sum(model, image)
    except Exception as error:  # the model's own error: the taps do not fit this pass
        return VoteSum(False, False, f"it does not run with its routing held ({describe(error)})")
