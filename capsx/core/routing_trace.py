"""Making `Trace.routing` from what the routers of one pass saw and decided."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from einops import rearrange
from torch import Tensor, nn

from capsx.core.routed_layers import Capsules, RoutedLayer
from capsx.core.router import Routed, Router
from capsx.core.votes import Votes, Windows


def routed_layers(
    model: nn.Module,
    calls: Sequence[tuple[Router, Votes, Routed]],
    layers: Mapping[str, Tensor],
    class_couplings: Mapping[str, Tensor],
    images: int,
) -> list[RoutedLayer]:
    """A layer for each call of a router, placed on the grids of the trace's `layers`."""
    names = {id(module): name for name, module in model.named_modules()}
    found: list[RoutedLayer] = []
    for router, votes, routed in calls:
        name = names.get(id(router), type(router).__name__).removesuffix(".router")
        iterations = votes.iterations or [routed.couplings]
        iterations = [couplings.expand(votes.shape) for couplings in iterations]
        if votes.windows:
            layer = _convolutional(name, votes, votes.windows, routed, iterations)
        elif votes.shape[0] == images:
            layer = _dense(name, votes, routed, iterations)
        else:
            layer = _side_by_side(_dense(name, votes, routed, iterations), images)
        fed_by = _layer_with_couplings(routed.couplings, class_couplings)
        layer.children = _on_grid(layer.children, layers, fed_by)
        layer.parents = _on_grid(layer.parents, layers)
        if layer.children.layer:
            is_last = len(found) == len(calls) - 1
            above = layer.parents.layer or ("classes" if is_last else name)
            layer.name = f"{layer.children.layer} to {above}"
        found.append(layer)
    return found


def layers_of_couplings(
    layers: Mapping[str, Tensor], class_couplings: Mapping[str, Tensor], classes: Capsules
) -> list[RoutedLayer]:
    """For a model that routes with no Router, and shows its couplings in its trace."""
    found = []
    for name, couplings in class_couplings.items():
        if name in layers and couplings.shape[2:] == layers[name].shape[2:]:
            poses = _in_a_row(layers[name])
            children = _on_grid(Capsules(poses, poses.norm(dim=-1)), layers, name)
            last = _in_a_row(couplings)
            found.append(RoutedLayer.dense(f"{name} to classes", children, classes, [last]))
    return found


def _dense(name: str, votes: Votes, routed: Routed, iterations: list[Tensor]) -> RoutedLayer:
    children = votes.children or Capsules(None, votes.activations[:, 0])
    by_child = [couplings.transpose(1, 2) for couplings in iterations]
    return RoutedLayer.dense(name, children, Capsules(routed.poses, routed.activations), by_child)


def _side_by_side(layer: RoutedLayer, images: int) -> RoutedLayer:
    """Join each image's separate routing problems, as of windows that do not compete."""

    def joined(values: Tensor) -> Tensor:
        return rearrange(values, "(b p) n ... -> b (n p) ...", b=images)

    def joined_capsules(capsules: Capsules) -> Capsules:
        poses = None if capsules.poses is None else joined(capsules.poses)
        return Capsules(poses, joined(capsules.activations))

    problems = len(layer.couplings) // images
    own_problem = torch.arange(problems, device=layer.reach.device)[:, None]
    reach = (layer.reach[:, None] * problems + own_problem).flatten(0, 1)
    children, parents = joined_capsules(layer.children), joined_capsules(layer.parents)
    iterations = list(map(joined, layer.iterations))
    return RoutedLayer(layer.name, children, parents, iterations, reach, layer.kind)


def _convolutional(
    name: str, votes: Votes, windows: Windows, routed: Routed, iterations: list[Tensor]
) -> RoutedLayer:
    positions, window_size = windows.children.shape
    slots = _slots_of_children(windows)
    is_filled, slots = slots >= 0, slots.clamp(min=0)

    def by_child(values: Tensor) -> Tensor:
        in_slots = rearrange(values, "(b p) j i -> b (p i) j", p=positions)
        return (in_slots[:, slots] * is_filled[..., None]).flatten(2)

    # Parents are numbered by type and then by position, as on a grid.
    types = torch.arange(votes.shape[1], device=slots.device)
    reach = types * positions + (slots // window_size)[..., None]
    reach = torch.where(is_filled[..., None], reach, -1).flatten(1)
    children = votes.children or Capsules(None, by_child(votes.activations)[..., 0])
    parents = Capsules(
        rearrange(routed.poses, "(b p) j d -> b (j p) d", p=positions),
        rearrange(routed.activations, "(b p) j -> b (j p)", p=positions),
    )
    return RoutedLayer(name, children, parents, list(map(by_child, iterations)), reach)


def _slots_of_children(windows: Windows) -> Tensor:
    """(children, most windows), the slots of all windows that each child fills; then −1."""
    filled: list[list[int]] = [[] for _ in range(windows.child_count)]
    for slot, child in enumerate(windows.children.flatten().tolist()):
        filled[child].append(slot)
    most = max(map(len, filled))
    padded = [slots + [-1] * (most - len(slots)) for slots in filled]
    return torch.tensor(padded, device=windows.children.device)


def _layer_with_couplings(couplings: Tensor, class_couplings: Mapping[str, Tensor]) -> str | None:
    for name, shown in class_couplings.items():
        if shown.ndim > 3 and _is_same(shown.flatten(2), couplings):
            return name
    return None


def _on_grid(
    capsules: Capsules, layers: Mapping[str, Tensor], known: str | None = None
) -> Capsules:
    """The capsules with the grid of the layer that holds the same values in the same order."""
    for name, layer in layers.items():
        poses = _in_a_row(layer)
        if poses.shape[:2] != capsules.activations.shape:
            continue
        has_same_poses = capsules.poses is not None and _is_same(capsules.poses, poses)
        if name == known or has_same_poses or _is_same(capsules.activations, poses.norm(dim=-1)):
            return replace(capsules, poses=poses, grid=tuple(layer.shape[2:]), layer=name)
    return capsules


def _in_a_row(layer: Tensor) -> Tensor:
    return rearrange(layer, "b z ... -> b (...) z")


def _is_same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second.to(first.dtype))
