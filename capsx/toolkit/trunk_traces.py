"""A pass through any model that keeps its trunk's activations, for explainers of deep networks."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from capsx.core import Architecture, NotApplicable, Trace
from capsx.runtime.modes import evaluating
from capsx.runtime.pass_size import has_large_images
from capsx.runtime.watching import watching_modules
from capsx.toolkit.feature_grids import (
    FeatureGrid,
    GridReading,
    Readings,
    feature_grids,
    layer_grid,
)
from capsx.toolkit.trunks import Trunk

#: For each model, what its layers were, and the grids that were found for each `layer`.
_surveyed: WeakKeyDictionary[Architecture, tuple[Any, dict[str | None, list[FeatureGrid]]]]
_surveyed = WeakKeyDictionary()


def trunk_grids(model: Architecture, layer: str | None = None) -> list[FeatureGrid]:
    """List the grids of features in a model's trunk, from the first to the one that its head reads.

    They are the tensors that every path from the image to the primary capsules goes through, or to
    the scores if there are no capsules. One pass of a grey image finds them, and the answer is kept
    until the model's layers change. The list is empty if no gradient reaches the image. A grid
    whose cells cannot be placed on the image is left out, and so are the last tokens if the head
    reads the class token alone. Cells are placed on images only, so a model of signals or volumes
    has none.

    Args:
        model: any model.
        layer: a module's name, to list only the grid that it gives, wherever it is in the model.

    Examples:
        >>> import capsx
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0)
        >>> print(trunk_grids(model)[-1])
        features (20 x 20)
    """
    if model.num_axes != 2:
        return []
    state = structure_of(model)
    if model not in _surveyed or _surveyed[model][0] != state:
        _surveyed[model] = (state, {})
    found = _surveyed[model][1]
    if layer not in found:
        with evaluating(model) as ready, _weights_fixed(ready):
            grids = feature_grids(ready) if layer is None else [layer_grid(ready, layer)]
        found[layer] = [grid for grid in grids if grid]
    return list(found[layer])


def structure_of(model: Architecture) -> Any:
    """A value that changes with the model's layers, but not with their weights."""
    layers = [(id(part), type(part), part.extra_repr()) for part in model.modules()]
    return layers, model.input_shape


@dataclass
class TrunkTrace(Trace):
    """The scores of a pass whose graph begins at the earliest of some `grids`.

    Examples:
        >>> import capsx
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0)
        >>> trace = TrunkTrace.of(model, torch.rand(2, 1, 28, 28), trunk_grids(model)[-1:])
        >>> [(activation, gradient)] = trace.activations_and_gradients(trace.scores[:, 3])
        >>> gradient.shape
        torch.Size([2, 64, 20, 20])
    """

    grids: Sequence[FeatureGrid] = ()
    frozen: bool = False
    #: For each pass that the model took, how many images it had, and each grid's tensor.
    passes: list[tuple[int, list[Tensor]]] = field(default_factory=list)

    @classmethod
    def of(
        cls, model: Architecture, images: Tensor, grids: Sequence[FeatureGrid], frozen: bool = False
    ) -> "TrunkTrace":
        """Run the model, with its routing held if `frozen`.

        Raises:
            NotApplicable: the model's code takes another course for these images.
        """
        scores, passes = [], []
        # A wrapped network may have to be given a few images at a time.
        for part in images.detach().split(getattr(model, "images_per_pass", None) or len(images)):
            with _weights_fixed(model), Keeping(grids) as keeping:
                scores.append(model.trace(part, frozen=frozen).scores)
            passes.append((len(part), [keeping.tensor_of(grid, len(part)) for grid in grids]))
        return cls(torch.cat(scores), grids=grids, frozen=frozen, passes=passes)

    def activations_and_gradients(self, explained: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each grid, A and the gradient of the (B,) values for it, both (B, C, h, w)."""
        kept = [tensor for _, tensors in self.passes for tensor in tensors]
        gradients = torch.autograd.grad(explained.sum(), kept, materialize_grads=True)
        counts = [count for count, _ in self.passes]

        def joined(values: Sequence[Tensor], index: int) -> Tensor:
            # Rows beyond the count are copies that fill up a wrapped network's batch.
            parts = zip(values[index :: len(self.grids)], counts, strict=True)
            rows = torch.cat([part.detach()[:count] for part, count in parts])
            return self.grids[index].arranged(rows)

        return [(joined(kept, index), joined(gradients, index)) for index in range(len(self.grids))]


def head_trace(model: Architecture, images: Tensor, frozen: bool = False) -> Trace:
    """Trace the model, for the gradients of its capsule layers alone.

    For large images autograd then records only what follows the trunk, whose activations are freed
    as the pass goes on. No gradient can be taken for the images or the weights.
    """
    options = {"frozen": True} if frozen else {}
    if has_large_images(model) and (from_last_grid := _graph_from_last_grid(model)):
        with _weights_fixed(model), from_last_grid:
            trace = model.trace(images.detach(), **options)
        # The model's code may take another course for these images than for the surveyed one.
        if all(layer.requires_grad for layer in trace.layers.values()):
            return trace
    return model.trace(images, **options)


def _graph_from_last_grid(model: Architecture) -> AbstractContextManager[Any] | None:
    """A `Trunk` is watched from outside alone, so that it can give features that were kept."""
    trunks = {name: part for name, part in model.named_modules() if isinstance(part, Trunk)}
    if trunks:
        return watching_modules(trunks, on_end=lambda call: call.output.requires_grad_())
    grids = trunk_grids(model)
    return Keeping(grids[-1:]) if grids else None


class Keeping(Readings):
    """Keeps the grids' tensors, and starts autograd's graph at the first of them."""

    changes_no_values = True  # so what a frozen trunk makes meanwhile may be kept

    def __init__(self, grids: Sequence[FeatureGrid]) -> None:
        super().__init__()
        self._kept: dict[GridReading, Tensor | None] = {grid.reading: None for grid in grids}

    def read(self, reading: GridReading, tensor: Tensor) -> None:
        if reading in self._kept:
            self._kept[reading] = tensor if tensor.requires_grad else tensor.requires_grad_()

    def tensor_of(self, grid: FeatureGrid, images: int) -> Tensor:
        tensor = self._kept[grid.reading]
        if tensor is None or len(tensor) < images:
            raise NotApplicable(
                f"The trunk's layer {grid} was not computed once for the whole batch. The model's "
                "code depends on the images, or on their number: try batch_size=1, or vote-map."
            )
        return tensor


@contextmanager
def _weights_fixed(model: nn.Module) -> Iterator[None]:
    """Autograd then records nothing until some activation requires a gradient."""
    learning = [weights for weights in model.parameters() if weights.requires_grad]
    try:
        for weights in learning:
            weights.requires_grad_(False)
        yield
    finally:
        for weights in learning:
            weights.requires_grad_()
