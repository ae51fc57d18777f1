"""Checking the modules that the user named with `squash=` and `couplings=`."""

from itertools import product

import torch

from capsx.adapt.detect.recording import Recording
from capsx.adapt.detect.squashes import Squash
from capsx.adapt.record.graph import Graph, Node, moved_from, reach
from capsx.core import CapsxError


def named_squashes(graph: Graph, names: list[str]) -> list[Squash]:
    """Each call of each module must return a tensor that it was given, with its vectors scaled."""
    squashes = []
    for name in names:
        for given, returned in _calls(graph, name, "squash"):
            found = [
                Squash(before, after, axis)
                for before, after in product(given, returned)
                if (axis := _scaled_axis(before, after)) is not None
            ]
            if not found:
                raise CapsxError(
                    f"squash={name!r} is no squash: nothing that it returns is its input with each "
                    "vector scaled. Name a module that only squashes, or leave squash= out."
                )
            squashes += found
    return squashes


def named_couplings(recording: Recording, names: list[str]) -> list[Node]:
    """Of what each module returns, the tensors that weigh the votes and do not carry them."""
    couplings = []
    for name in names:
        calls = _calls(recording.graph, name, "couplings")
        # What is returned for inspection may be a view or a copy of what the scores use.
        returned = {made for _, results in calls for node in results for made in moved_from(node)}
        found = _beside_the_votes([node for node in recording.nodes if node in returned], recording)
        if not found:
            raise CapsxError(
                f"couplings={name!r} returns no couplings: the scores use none of its outputs to "
                "weigh votes. Name a module that returns the weights, or leave couplings= out."
            )
        couplings += found
    return couplings


def _calls(graph: Graph, name: str, argument: str) -> list[tuple[list[Node], list[Node]]]:
    """All the inputs and outputs of each call of a module."""
    calls = [(given, made) for given, made in graph.module_tensors.get(name, []) if given and made]
    if not calls:
        raise CapsxError(f"{argument}={name!r} is not run on the image by forward.")
    return calls


def _beside_the_votes(nodes: list[Node], recording: Recording) -> list[Node]:
    """Those that can be held without cutting the scores off from the image."""
    image, scores = recording.graph.nodes[0], recording.nodes[-1:]

    def can_hold(held: Node) -> bool:
        return image in reach(scores, lambda node: () if node is held else node.parents)

    return [node for node in nodes if can_hold(node)]


@torch.no_grad()
def _scaled_axis(before: Node, after: Node) -> int | None:
    """The last axis along which each vector keeps its direction."""
    if before is after or before.value.shape != after.value.shape:
        return None
    given, result = before.value.cpu().double(), after.value.cpu().double().nan_to_num()
    for axis in reversed(range(given.ndim)):
        lengths = given.norm(dim=axis, keepdim=True).clamp(min=1e-30)
        rebuilt = given * result.norm(dim=axis, keepdim=True) / lengths
        if given.shape[axis] > 1 and (rebuilt - result).abs().max() <= 1e-4 * result.abs().max():
            return axis - given.ndim
    return None
