"""Finding the convolutions whose results are routed, and which of their inputs make one pose."""

from torch import Tensor

from capsx.adapt.detect.replaying import constants_of
from capsx.adapt.detect.transforms import routed_nodes, softmaxes_weighing
from capsx.adapt.record.graph import Graph, Node, ancestors


def voting_convolutions(graph: Graph, nodes: list[Node]) -> list[Node]:
    """The first convolutions whose results are weighed by how well they agree."""
    routed = routed_nodes(nodes)
    voting = {
        node
        for node, softmaxes in softmaxes_weighing(nodes).items()
        if node.name == "conv2d" and (node in routed or _meets_consensus(graph, node, softmaxes))
    }
    return [n for n in nodes if n in voting and voting.isdisjoint(ancestors(*n.parents))]


def poses_read_by(convolution: Node, given: Tensor) -> Tensor:
    """A tensor shaped as the convolution's input, as (rows, groups, Z, H, W)."""
    (kernel,) = (weight for weight in constants_of(convolution) if weight.ndim == 4)
    return given.unflatten(1, (-1, kernel.shape[1]))


def _meets_consensus(graph: Graph, votes: Node, softmaxes: list[Node]) -> bool:
    """Whether the softmaxes come from comparing the votes with a weighted sum of themselves."""
    forms, before = set(graph.moved_to(votes)), set(ancestors(*softmaxes))
    # A convolution's own four axes have none for children and parents.
    if not any(form.value.ndim > 4 for form in forms):
        return False
    sums = [n for n in graph.descendants(votes) if n in before and n.name in ("sum", "mean")]
    later = before.intersection(graph.descendants(*sums)).difference(sums)
    return any(not forms.isdisjoint(node.parents) for node in later)
