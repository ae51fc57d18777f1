"""How far from the middle of their fields a trunk's cells look, which depends on the weights.

Training moves it. In a ResNet-18 from ImageNet it is about a third of a cell, down and right.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import functional as F

from capsx.core import Architecture
from capsx.runtime.modes import evaluating
from capsx.toolkit.cells.fields import CENTRE, spacing
from capsx.toolkit.cells.following import state_of
from capsx.toolkit.cells.places import CellPlaces
from capsx.toolkit.feature_grids import FeatureGrid
from capsx.toolkit.trunk_traces import TrunkTrace, structure_of
from capsx.toolkit.trunks import Trunk

_PAIRS = 12
#: In cells of the coarsest grid: a spot's side, and how far from it a cell's answer counts.
_SPOT, _REACH = 0.5, 2.5
#: A high power weighs the cells as a map's peak does.
_POWER = 4
_PIXELS_A_PASS = 9 * 224 * 224
_remembered: WeakKeyDictionary[Architecture, tuple[Any, list[Tensor]]] = WeakKeyDictionary()


def offsets_of(model: Architecture, grids: dict[FeatureGrid, CellPlaces]) -> list[Tensor]:
    """For each grid, how many rows and columns lie between a spot and the cells that it excites.

    The answer is kept until the model's layers or weights change.
    """
    state = (list(grids), structure_of(model), _checksums(list(state_of(model).values())))
    if model not in _remembered or _remembered[model][0] != state:
        with evaluating(model) as ready:
            _remembered[model] = (state, _measure(ready, grids))
    return _remembered[model][1]


def _checksums(tensors: Sequence[Tensor]) -> list[float]:
    """Each tensor's sum, and that of its first third, which a flip or a new order changes."""
    values = [tensor.detach().flatten() for tensor in tensors if not tensor.is_complex()]
    sums = [part.sum().float() for each in values for part in (each, each[: len(each) // 3 + 1])]
    return torch.stack(sums).nan_to_num().tolist() if sums else []


def _measure(model: Architecture, grids: dict[FeatureGrid, CellPlaces]) -> list[Tensor]:
    centres = [places.field[..., CENTRE].flatten(0, 1) for places in grids.values()]
    coarsest = min(centres, key=len)
    step = spacing(coarsest)
    middle = coarsest[(coarsest - coarsest.mean(dim=0)).norm(dim=1).argmin()]
    blank = model.baseline.cpu()[:, None, None].expand(1, *model.input_shape).contiguous()
    images, spots = zip(*_with_spots(blank, middle, step), strict=True)
    features = _features(model, [blank, *images], list(grids))
    at_rest, offsets = next(features), []
    for of_image, spot in zip(features, spots, strict=True):
        for excited, resting, cells in zip(of_image, at_rest, centres, strict=True):
            answers = (excited - resting).relu().sum(dim=0).cpu().double()
            # Attention and norms add much the same to every cell, and a lot to a few far ones.
            is_near = (cells - spot).abs().amax(dim=1) <= max(_REACH * step, 8)
            weights = (answers - answers.median()).relu() ** _POWER * is_near
            offsets.append(spot - weights @ cells / weights.sum())
    pairs = torch.stack(offsets).view(-1, 2, len(grids), 2).mean(dim=1)
    return list(pairs.nanmean(dim=0).nan_to_num())


def _features(
    model: Architecture, images: list[Tensor], grids: list[FeatureGrid]
) -> Iterator[list[Tensor]]:
    """For each (1, C, H, W) image, each grid's (channels, cells) features."""
    # A timm network takes a few images at half the cost of each alone. Other code may take only one.
    has_trunk = any(isinstance(part, Trunk) for part in model.modules())
    together = max(1, _PIXELS_A_PASS // math.prod(model.input_shape[1:])) if has_trunk else 1
    for start in range(0, len(images), together):
        batch = torch.cat(images[start : start + together]).to(model.device)
        for count, tensors in TrunkTrace.of(model, batch, grids).passes:
            found = [
                grid.arranged(each.detach()) for grid, each in zip(grids, tensors, strict=True)
            ]
            for row in range(count):
                yield [each[row].flatten(1) for each in found]


def _with_spots(blank: Tensor, middle: Tensor, step: float) -> Iterator[tuple[Tensor, Tensor]]:
    """Images with a spot of speckle, and its place. They cover one cell, in opposite pairs."""
    generator = torch.Generator().manual_seed(0)
    side = min(max(round(_SPOT * step), 2), *blank.shape[2:])
    last = torch.tensor(blank.shape[2:]) - side
    for pair in range(_PAIRS):
        grains = torch.rand(1, 1, *[min(side, 8)] * 2, generator=generator).round()
        speckle = F.interpolate(grains, side, mode="nearest-exact")
        shares = torch.tensor([(pair + 0.5) / _PAIRS / 2, (5 * pair % _PAIRS + 0.5) / _PAIRS - 0.5])
        corner = (middle + step * shares - (side - 1) / 2).round()
        opposite = (2 * middle - corner - (side - 1)).round()
        for place, pattern in ((corner, speckle), (opposite, speckle.flip(2, 3))):
            top, left = place.clamp(min=0).minimum(last).long().tolist()
            image = blank.clone()
            image[..., top : top + side, left : left + side] = pattern
            yield image, torch.tensor([top, left]) + (side - 1) / 2
