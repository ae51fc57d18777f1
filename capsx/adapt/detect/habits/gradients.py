"""Recording a network that has no gradient, and finding out whether it has one."""

import torch
from torch import Tensor

from capsx.adapt.detect.routing.couplings import softmaxes_weighing
from capsx.adapt.detect.scores.experiments import is_layer
from capsx.adapt.findings import Finding
from capsx.adapt.record.graph import Graph, Node, ancestors, reach
from capsx.adapt.record.taps import Tap
from capsx.adapt.run.caller import Caller
from capsx.adapt.run.wrapped import Wrapped
from capsx.core.errors import describe
from capsx.runtime.devices import is_out_of_memory
from capsx.runtime.watching import tensors_in


def record(caller: Caller, images: Tensor) -> tuple[Graph, str | None]:
    """A recorded pass, and why it had to do without gradients, if it had to."""

    def graph_of(given: Tensor, bridges_gaps: bool = False) -> Graph:
        return Graph(caller.call, given, caller.module, caller.device_notes, bridges_gaps)

    try:
        graph = graph_of(images.clone().requires_grad_())
    except Exception as error:  # the model's own, since it ran on these images without gradients
        fault = _fault("its forward pass fails when gradients are on", error)
        return graph_of(images.clone(), bridges_gaps=True), fault
    is_whole = all(graph.node_of(tensor) for _, tensor in tensors_in(graph.output))
    if graph.left_torch and not is_whole:
        graph = graph_of(images.clone().requires_grad_(), bridges_gaps=True)
    return graph, None


def find_detaches(scores: Node) -> tuple[list[Tap], str | None]:
    """The detaches between the scores and the image, or why undoing them gives no gradient."""
    ends = _cut_branches(scores) if scores.has_gradient else [scores]
    cut = reach(ends, lambda node: [] if node.has_gradient else node.parents)
    cut = [node for node in cut if not node.has_gradient]
    if any(node.tap is None for node in cut):
        return [], "its forward pass leaves torch on the way to the scores, as through NumPy"
    detaches = [node.tap for node in cut if node.tap and node.name in ("detach", "data")]
    if not all(node.differentiable for node in cut) or not (detaches or scores.has_gradient):
        return (
            [],
            "its scores are computed, or partly so, with gradients switched off, as by torch.no_grad()",
        )
    return detaches, None


def _cut_branches(scores: Node) -> list[Node]:
    """Where the gradient stops short of whole layers, unless those only make couplings."""

    def passes_back(node: Node) -> list[Node]:
        if not node.has_gradient:
            return []
        return node.parents if node.differentiable else ancestors(node)  # an autograd.Function

    reached = reach([scores], passes_back)
    attached = {node for node in reached if node.has_gradient}
    weighing = softmaxes_weighing(ancestors(scores))
    couplings = {shares for votes in attached for shares in weighing[votes]}

    def sources(end: Node) -> list[Node]:
        return reach(
            [end], lambda n: n.parents if n.value.is_floating_point() and n not in couplings else ()
        )

    ends = set(reached).difference(attached).intersection(sources(scores))
    return [end for end in ends if any(map(is_layer, set(sources(end)) - attached))]


def check_gradient(model: Wrapped) -> None:
    """One pass each way, of a black image: masking makes those, and a squash may give NaN there."""
    black = model.caller.grey_images(1).zero_().requires_grad_()
    try:
        found = [model(black)]
        if model.gradient_fault is None:
            found += torch.autograd.grad(found[0].sum(), black)
    except Exception as error:  # the model's own
        model.gradient_fault = _fault("its backward pass fails", error)
        found = [model(black)]
    if not all(values.isfinite().all() for values in found):
        model.findings.add(Finding.NAN_ON_BLACK)
    if model.gradient_fault:
        model.found["gradients"] = (
            f"none, so methods that need them do not apply: {model.gradient_fault}"
        )


def _fault(what: str, error: Exception) -> str:
    if is_out_of_memory(error):  # which is no fault of the network's
        raise error
    return f"{what} ({describe(error)})"
