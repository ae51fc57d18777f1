"""The one measurement of where a model's cells lie, which is taken when needed and remembered."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from capsx.core import Architecture
from capsx.runtime.modes import evaluating
from capsx.toolkit.cells.following import Follower, state_of
from capsx.toolkit.cells.places import CellPlaces
from capsx.toolkit.feature_grids import FeatureGrid, grey_image, image_size_of, places_in
from capsx.toolkit.trunk_traces import Keeping, structure_of
from capsx.toolkit.trunks import Trunk

#: A capsule layer's name, or a grid of the trunk.
Layer = str | FeatureGrid


@dataclass
class _Measured:
    structure: Any
    #: Copies of the weights that move cells, as those of a learnt warp do. Most models have none.
    steering: dict[str, Tensor] = field(default_factory=dict)
    places: dict[Layer, CellPlaces | None] = field(default_factory=dict)
    sizes: dict[str, tuple[int, ...]] | None = None  #: of the capsule layers' grids

    def holds_for(self, model: Architecture) -> bool:
        state = state_of(model) if self.steering else {}
        return self.structure == structure_of(model) and all(
            name in state and state[name].cpu().equal(kept) for name, kept in self.steering.items()
        )


_remembered: WeakKeyDictionary[Architecture, _Measured] = WeakKeyDictionary()


def capsule_grids(model: Architecture) -> dict[str, tuple[int, ...]]:
    """The size of each capsule layer's grid."""
    return _measured(model, []).sizes or {}


def cell_places(
    model: Architecture, layers: Sequence[Layer], image: Tensor | None = None
) -> list[CellPlaces | None]:
    """Where each layer's cells lie; None where they cannot be placed.

    That is on a grey image, unless one of (C, H, W) is given. That takes a pass each time.
    """
    if image is None:
        measured = _measured(model, layers)
    else:
        measured = _Measured(None)
        _measure(model, layers, image[None], measured)
    return [measured.places.get(layer) for layer in layers]


def _measured(model: Architecture, layers: Sequence[Layer]) -> _Measured:
    measured = _remembered.get(model)
    if measured is None or not measured.holds_for(model):
        measured = _remembered[model] = _Measured(structure_of(model))
    grids = [layer for layer in layers if isinstance(layer, FeatureGrid)]
    if measured.sizes is None or any(grid not in measured.places for grid in grids):
        _measure(model, grids, grey_image(model), measured)
    return measured


def _measure(model: Architecture, layers: Sequence[Layer], image: Tensor, into: _Measured) -> None:
    grids = [layer for layer in layers if isinstance(layer, FeatureGrid)]
    with evaluating(model) as ready:
        ready.requires_grad_(False)  # `evaluating` puts this back
        image = image.detach().to(ready.device, torch.float32, copy=True)
        follower = Follower(ready, image)
        # With gradients on, a kept grid could not be overwritten, as by an in-place ReLU.
        with torch.no_grad(), follower.active(), Keeping(grids) as keeping:
            capsules = ready.trace(image).layers or {}
    found: dict[Layer, CellPlaces | None] = {}
    size = image_size_of(model)
    for name, tensor in capsules.items():
        found[name] = places_in(follower, tensor, follower.numbers_of(tensor).flatten(1, -3), size)
    for grid in grids:
        tensor = keeping.tensor_of(grid, 1)
        found[grid] = places_in(follower, tensor, grid.arranged(follower.numbers_of(tensor)), size)
    # A timm network may drop a border nearly as wide as its stride of 32.
    has_trunk = any(isinstance(part, Trunk) for part in model.modules())
    for layer, places in found.items():
        into.places[layer] = places and replace(places, ends_with_strides=has_trunk)
    state = state_of(model)
    into.steering |= {name: state[name].detach().cpu().clone() for name in follower.steering}
    into.sizes = {name: tuple(tensor.shape[-2:]) for name, tensor in capsules.items()}
