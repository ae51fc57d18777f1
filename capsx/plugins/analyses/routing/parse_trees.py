"""The mean routing of one image and of its class, and how its layers join up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from capsx.core import Architecture, CapsxError, Dataset, RoutedLayer, Trace
from capsx.plugins.analyses.image_classes import labelled_classes
from capsx.plugins.analyses.routing.image_names import ImageName


@dataclass(frozen=True, eq=False)
class ParseTree:
    """The mean routing of some images of one class."""

    images: int
    picture: Tensor  #: (C, H, W), their mean
    layers: list[RoutedLayer]  #: each as a batch of one, with no poses


@dataclass(frozen=True, eq=False)
class ParseTrees:
    """The trees of one image and of its class, both from the model that scored that image."""

    image: ImageName
    label: int  #: the class whose mean is drawn
    class_name: str
    fold: int | None  #: counted from 1
    of_image: ParseTree
    of_class: ParseTree
    #: Runs of layers, by number, in which each one's parents are the next one's children.
    chains: list[list[int]]
    into_classes: list[int]  #: the layers whose parents are the class capsules


class TreeTally:
    """The mean picture, couplings and activations of some of one model's images."""

    def __init__(self) -> None:
        self._images = 0
        self._sums: dict[tuple[str, int], Tensor] = {}

    def add(self, images: Tensor, layers: Sequence[RoutedLayer], chosen: Tensor) -> None:
        """Count the images of a batch for which the (B,) `chosen` is true."""
        if not chosen.any():
            return
        self._images += int(chosen.sum())
        parts = {("picture", 0): images}
        for number, layer in enumerate(layers):
            parts["children", number] = layer.children.activations
            parts["parents", number] = layer.parents.activations
            parts["couplings", number] = layer.couplings
        for key, values in parts.items():
            total = values.cpu()[chosen].double().nan_to_num(0, 0, 0).sum(dim=0, keepdim=True)
            self._sums[key] = self._sums.get(key, 0) + total

    def tree(self, layers: Sequence[RoutedLayer]) -> ParseTree:
        """`layers`, of any batch, give the names and the grids."""
        means = {key: (total / self._images).float() for key, total in self._sums.items()}
        mean_layers = [
            RoutedLayer(
                layer.name,
                replace(layer.children, poses=None, activations=means["children", number]),
                replace(layer.parents, poses=None, activations=means["parents", number]),
                [means["couplings", number]],
                layer.reach.cpu(),
                layer.kind,
            )
            for number, layer in enumerate(layers)
        ]
        return ParseTree(self._images, means["picture", 0][0], mean_layers)


def tree_class(present: np.ndarray, place: int) -> int:
    """The largest of that image's classes, or of all if it has none. `present` is (N, J) bool."""
    sizes = present.sum(axis=0)
    return int((sizes * present[place] if present[place].any() else sizes).argmax())


def tree_image_place(data: Dataset, index: int | None) -> int:
    """Where the image of this index in the whole split is; by default the largest class's first."""
    if index is None:
        present = labelled_classes(data)
        return int(present[:, present.sum(axis=0).argmax()].argmax())
    indices = data.source_indices.tolist()
    if isinstance(index, bool) or not isinstance(index, int | np.integer) or index not in indices:
        examples = ", ".join(map(str, indices[:3]))
        raise CapsxError(
            f"tree_image= must be the index of one of the {len(data):,} inspected images, such as "
            f"{examples}, but got {index!r}."
        )
    return indices.index(index)


def chains(layers: list[RoutedLayer]) -> list[list[int]]:
    chains = [[0]]
    for number in range(1, len(layers)):
        parents, children = layers[number - 1].parents, layers[number].children
        has_same_poses = _is_same(parents.poses, children.poses)
        if has_same_poses or _is_same(parents.activations, children.activations):
            chains[-1].append(number)
        else:
            chains.append([number])
    return chains


def into_classes(model: Architecture, trace: Trace) -> list[int]:
    """The layers whose parents are the classes. It is not enough that there are as many."""
    capsules = trace.capsules if "class-capsules" in model.capabilities else None
    return [
        number
        for number, layer in enumerate(trace.routing)
        if _is_same(layer.parents.activations, trace.scores)
        or _is_same(layer.parents.poses, capsules)
    ]


def _is_same(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None or first.shape != second.shape:
        return False
    return torch.allclose(first.cpu().float(), second.cpu().float())
