"""Reading the routed layers of someone else's network out of a pass, and switching routing off."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from capsx.adapt.record.taps import Swaps, Tap
from capsx.core import Capsules, NotApplicable, RoutedLayer
from capsx.core.routed_layers import GATES, OVER_CHILDREN, OVER_PARENTS, TOLERANCE, kind_by_sums

OTHER_PATH = (
    "Cannot read the routing: on these images the network takes other steps than on the example "
    "that it was wrapped with, as when it iterates until the couplings settle."
)


@dataclass(eq=False)
class Elements:
    """Some elements of a tapped tensor, which is (outer, images, inner) once it is reshaped."""

    where: Tap
    outer: int
    inner: int
    places: Tensor  #: where each element lies among one image's values
    is_shared: bool = False  #: whether the tensor has no axis of images, and serves them all

    def read(self, tensor: Tensor, count: int) -> Tensor:
        """(count, *places.shape)."""
        images = 1 if self.is_shared else count
        if tensor.numel() != self.outer * images * self.inner:
            raise NotApplicable(OTHER_PATH)
        tensor = tensor.to(self.places.device)  # code may keep its logits on the CPU
        rows = tensor.reshape(self.outer, images, self.inner).transpose(0, 1).flatten(1)
        return rows[:, self.places].expand(count, *self.places.shape)


@dataclass
class TappedCapsules:
    poses: Elements | None  #: (N, Z); None if the layer makes activations alone
    activations: Elements | None = None  #: (N,); None if their lengths or the scores serve
    are_scored: bool = False  #: whether the model's scores are their activations
    grid: tuple[int, ...] | None = None  #: given only to the primary capsules
    members: int = 1  #: how many capsules vote as one; their mean length is its activation

    def capsules(self, values: Mapping[Elements, Tensor], scores: Tensor) -> Capsules:
        poses = values[self.poses] if self.poses else None
        if self.activations:
            activations = values[self.activations]
        elif self.are_scored or poses is None:
            activations = scores
        else:
            activations = poses.unflatten(-1, (self.members, -1)).norm(dim=-1).mean(dim=-1)
        return Capsules(poses, activations, self.grid, "primary" if self.grid else None)


@dataclass
class TappedLayer:
    name: str
    children: TappedCapsules
    parents: TappedCapsules
    #: (I, R, copies) each: some networks hold a coupling once for each dimension of its vote.
    iterations: list[Elements]
    reach: Tensor  #: (I, R)
    kind: str
    is_self_routing: bool  #: whether the couplings follow the image, but not the votes

    def elements(self) -> Iterator[Elements]:
        yield from self.iterations
        for capsules in (self.children, self.parents):
            yield from filter(None, [capsules.poses, capsules.activations])

    def layer(
        self, values: Mapping[Elements, Tensor], scores: Tensor, unread: tuple[str, ...]
    ) -> RoutedLayer:
        iterations = []
        for elements in self.iterations:
            copies = values[elements]
            fault = fault_in(copies, self.reach, self.kind)
            if fault:
                raise NotApplicable(f"Cannot read the routing of {self.name}: {fault}.")
            iterations.append(copies[..., 0])
        children = self.children.capsules(values, scores)
        parents = self.parents.capsules(values, scores)
        return RoutedLayer(self.name, children, parents, iterations, self.reach, self.kind, unread)

    def uniform_coupling(self) -> float:
        """What equal logits give."""
        if self.kind == GATES:
            raise NotApplicable(
                f"Routing cannot be switched off in {self.name}: its couplings are {GATES}, "
                "which have no uniform value."
            )
        if self.kind == OVER_CHILDREN:
            return (int(self.reach.max()) + 1) / self.reach.numel()
        return 1 / self.reach.shape[1]


@dataclass
class TappedLayers:
    """The routed layers of a network."""

    layers: list[TappedLayer] = field(default_factory=list)
    #: For each function that makes couplings, the first call that the recorded pass did not make.
    further_calls: list[Tap] = field(default_factory=list)
    unread: tuple[str, ...] = ()  #: each layer that could not be read, with the reason

    def elements(self) -> list[Elements]:
        return [elements for layer in self.layers for elements in layer.elements()]

    def read(self, values: list[Tensor], scores: Tensor) -> list[RoutedLayer]:
        """From the values of `elements`, in their order."""
        by_elements = dict(zip(self.elements(), values, strict=True))
        return [layer.layer(by_elements, scores, self.unread) for layer in self.layers]

    def refusing_further_calls(self) -> Swaps:
        return [(tap, _refuse) for tap in self.further_calls]

    def uniform(self) -> Swaps:
        """Swaps that couple each child equally to every parent that it reaches."""
        if self.unread:
            raise NotApplicable(
                "Routing cannot be switched off, since a layer that was not read would still "
                f"route: {'; '.join(self.unread)}."
            )
        return [
            (elements.where, partial(torch.full_like, fill_value=layer.uniform_coupling()))
            for layer in self.layers
            for elements in layer.iterations
        ]

    def move_to(self, device: torch.device) -> None:
        for elements in self.elements():
            elements.places = elements.places.to(device)
        for layer in self.layers:
            layer.reach = layer.reach.to(device)


def fault_in(copies: Tensor, reach: Tensor, kind: str) -> str | None:
    """Why these (B, I, R, copies) values are not couplings of this kind, if so."""
    copies = copies.detach()
    if not copies.isfinite().all():
        return "its couplings are not finite"
    if (copies - copies[..., :1]).abs().max() > TOLERANCE:
        return "each dimension of a vote has a coupling of its own"
    couplings = copies[..., 0]
    if kind == GATES:
        return None if 0 <= couplings.min() <= couplings.max() <= 1 else "its gates leave [0, 1]"
    found = kind_by_sums(couplings, reach)
    # With as many children as parents, nearly equal shares add up to 1 over both.
    is_square = len(reach) == int(reach.max()) + 1
    if found == kind or (found == OVER_PARENTS and is_square):
        return None
    return f"its couplings do not add up to 1 over {kind.split()[-1]}"


def _refuse(_couplings: Tensor) -> Tensor:
    raise NotApplicable(OTHER_PATH)
