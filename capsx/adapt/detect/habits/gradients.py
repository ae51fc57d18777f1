"""Recording a network that has no gradient, and finding out whether it has one."""

import torch
from torch import Tensor

from capsx.adapt.findings import Finding
from capsx.adapt.record.graph import Graph, Node, reach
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
    cut = reach([scores], lambda node: [] if node.value.requires_grad else node.parents)
    if any(node.tap is None and not node.value.requires_grad for node in cut):
        return [], "its forward pass leaves torch on the way to the scores, as through NumPy"
    detaches = [node.tap for node in cut if node.tap and node.name in ("detach", "data")]
    if not all(node.differentiable for node in cut) or not (detaches or scores.value.requires_grad):
        return [], "its scores are computed with gradients switched off, as by torch.no_grad()"
    return detaches, None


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
