"""Finding where a model squashes and couples, and whether vote-map may hold them."""

from dataclasses import replace

import torch
from torch import Tensor

from capsx.adapt.detect.recording import Hints, Recording, agree
from capsx.adapt.detect.routing.couplings import are_gates, shares_of
from capsx.adapt.detect.routing.weighted_sums import products_with
from capsx.adapt.detect.squashes import Squash, first_squashes
from capsx.adapt.findings import Finding
from capsx.adapt.record.graph import Node, calls_of, moved_from, reach
from capsx.adapt.record.taps import Tap
from capsx.adapt.run.freezing import RoutingTaps
from capsx.adapt.run.wrapped import Wrapped
from capsx.core import CapsxError, VoteSum, resized
from capsx.core.errors import describe
from capsx.drawing.words import counted
from capsx.runtime.seeding import seeded
from capsx.toolkit.vote_sums import measure_vote_sum

#: These are held too, though what they give need not add up to 1.
_WEIGHING = {"softmax", "log_softmax", "exp", "sigmoid"}
#: Below this, the ε under a length's root is a share of the score that no vote explains.
_FAINT_SCORE = 0.01


def detect_routing(model: Wrapped, recording: Recording, hints: Hints) -> None:
    """Tell the model where it squashes and couples. This runs no pass."""
    found = find_couplings(recording, model.layout.tap if model.layout else None)
    couplings = list(dict.fromkeys(named_couplings(recording, hints.couplings) + found))
    model.routing_taps = _taps(recording.squashes, couplings)


def check_freezing(model: Wrapped, recording: Recording) -> None:
    """Offer a frozen trace if the score is then a sum of votes, and say what vote-map will do."""
    taps = model.routing_taps
    if taps.squashes or taps.couplings:
        if _routes_image_by_image(recording):  # the taps then fit the recorded batch size only
            model.findings.add(Finding.FIXED_BATCH)
            model.caller.smallest_batch, model.caller.fixed_batch = len(recording.images), True
        model.provides.add("frozen")
        vote_sum = _try_freezing(model, _telling_image(model, recording.images))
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


@torch.no_grad()
def _telling_image(model: Wrapped, images: Tensor) -> Tensor:
    """The first, unless it hardly stirs the model, as a grey one may not. Then the one that does."""
    with seeded(0, model.device):
        if model.num_axes != 2 or not model(images[:1]).max() < _FAINT_SCORE:
            return images[:1]
        channels, *size = model.input_shape
        grids = [torch.rand(2, channels, side, side).round() for side in (4, 8, 16)]
        images = torch.cat([images, *(resized(grid, size).to(images) for grid in grids)])
        return images[model(images).amax(dim=1).nan_to_num(0).argmax()][None]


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


def find_couplings(recording: Recording, primary: Tap | None) -> list[Node]:
    """Softmaxes and their like between the primary capsules and the last squash.

    One in the trunk, as in attention, is no routing.
    """
    if not recording.squashes:
        return []
    graph, end = recording.graph, recording.squashes[-1].after.order
    squashed = [squash.after for squash in first_squashes(recording.squashes)]
    # Primary capsules may have no squash. A sigmoid before the first one is then an activation.
    unsquashed = [node for node in recording.nodes if primary and node.tap == primary]
    later = graph.descendants(*squashed, *unsquashed)
    shares = {node for node in later if node.order < end and shares_of(node)}
    others = {node for node in graph.descendants(*squashed) if _weighs(node, recording)}
    # What reaches the scores through shares alone, such as their own `exp`, is held with them.
    others &= set(reach(recording.nodes[-1:], lambda node: () if node in shares else node.parents))
    found = shares | others
    return [node for node in recording.nodes if node in found and node.order < end]


def _weighs(node: Node, recording: Recording) -> bool:
    if node.name in _WEIGHING:
        return True
    is_gain = any(each.before.order < node.order <= each.after.order for each in recording.squashes)
    return not is_gain and bool(products_with(node, recording.graph)) and are_gates(node)


def named_couplings(recording: Recording, names: list[str]) -> list[Node]:
    """Of what each module returns, the tensors that weigh the votes and do not carry them."""
    graph, scores = recording.graph, recording.nodes[-1]
    couplings = []
    for name in names:
        calls = calls_of(graph.module_tensors, name, "couplings")
        # What is returned for inspection may be a view or a copy of what the scores use.
        returned = {made for _, results in calls for node in results for made in moved_from(node)}
        used = [node for node in recording.nodes if node in returned]
        found = [node for node in used if graph.is_reached_without(node, scores)]
        if not found:
            raise CapsxError(
                f"couplings={name!r} returns no couplings: the scores use none of its outputs to "
                "weigh votes. Name a module that returns the weights, or leave couplings= out."
            )
        couplings += found
    return couplings
