"""Finding the couplings, or checking those that `couplings=` names, and the axis of their softmax."""

from capsx.adapt.detect.recording import Recording
from capsx.adapt.detect.squashes import first_squashes, sums_to_one
from capsx.adapt.record.graph import Node, calls_of, moved_from
from capsx.adapt.record.taps import Tap
from capsx.core import CapsxError

_COUPLINGS = {"softmax", "log_softmax", "exp", "sigmoid"}


def find_couplings(recording: Recording, primary: Tap | None) -> list[Node]:
    """Softmaxes and their like between the primary capsules and the last squash.

    One in the trunk, as in attention, is no routing.
    """
    if not recording.squashes:
        return []
    graph, end = recording.graph, recording.squashes[-1].after.order
    squashed = [squash.after for squash in first_squashes(recording.squashes)]
    found = {node for node in graph.descendants(*squashed) if node.name in _COUPLINGS}
    # Primary capsules may have no squash. A sigmoid before the first one is then an activation.
    unsquashed = [node for node in recording.nodes if primary and node.tap == primary]
    found |= {node for node in graph.descendants(*unsquashed) if node.name == "softmax"}
    return [node for node in recording.nodes if node in found and node.order < end]


def is_over_children(coupling: Node, recording: Recording, parents: int) -> bool:
    """Whether it is a softmax into the last capsules that adds up to 1, but not over them."""
    softmax = _softmax_of(coupling, recording)
    if softmax is None or not _feeds_last_capsules(softmax, recording):
        return False
    # The softmax may run on a flattened view, so the axis of parents is sought in later views too.
    views = [node.value.detach() for node in recording.graph.moved_to(softmax)]
    over_children = False
    for values in views:
        if parents not in values.shape or values.numel() != softmax.value.numel():
            continue
        for axis, size in enumerate(values.shape):
            if size > 1 and sums_to_one(values, axis):
                if size == parents:
                    return False
                # Attention among the children has two axes of them.
                over_children |= values.shape[-2:] != (size, size)
    return over_children


def _softmax_of(coupling: Node, recording: Recording) -> Node | None:
    """The node itself, or the division that ends a softmax that is written out."""
    if coupling.name == "exp":
        return next((n for n in recording.graph.children[coupling] if "div" in n.name), None)
    return coupling if coupling.name == "softmax" else None


def _feeds_last_capsules(softmax: Node, recording: Recording) -> bool:
    later = set(recording.graph.descendants(softmax))
    sizes = [squash.after.value.numel() for squash in recording.squashes if squash.before in later]
    return len(set(sizes)) == 1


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
