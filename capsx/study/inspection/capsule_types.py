"""For each type of the first capsule layer, the images that excite it most."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from capsx import api
from capsx.api.fold_models import FoldModels
from capsx.api.passes import BATCH_SIZE
from capsx.core import Architecture, CapsxError, Dataset
from capsx.data.views import View
from capsx.runtime.devices import BatchLimit
from capsx.runtime.modes import evaluating
from capsx.runtime.pass_size import pass_size
from capsx.runtime.progress import progress_bar
from capsx.study.inspection.capsule_type_values import (
    CapsuleType,
    CapsuleTypes,
    ExcitingImage,
    TypePictures,
)

IMAGES_PER_TYPE, MOST_DRAWN_TYPES = 6, 16


class _Excitations:
    """Each type's strongest images and moments so far, in memory that does not grow."""

    def __init__(self, types: int) -> None:
        self.count = 0
        self.values = torch.empty(0, types)  #: (N, K), descending in each column
        self.indices = torch.empty(0, types, dtype=torch.long)
        self.total = torch.zeros(types, dtype=torch.float64)
        self.squares = torch.zeros(types, dtype=torch.float64)

    def add(self, excitations: Tensor) -> None:
        """The next images', (B, K). Of two that tie, the earlier stays ahead."""
        new_indices = self.count + torch.arange(len(excitations))[:, None].expand_as(excitations)
        values, order = torch.cat([self.values, excitations]).sort(
            dim=0, descending=True, stable=True
        )
        self.values = values[:IMAGES_PER_TYPE]
        self.indices = torch.cat([self.indices, new_indices]).gather(0, order[:IMAGES_PER_TYPE])
        self.total += excitations.double().sum(dim=0)
        self.squares += excitations.double().square().sum(dim=0)
        self.count += len(excitations)

    def of_type(self, number: int, data: Dataset) -> CapsuleType:
        mean = float(self.total[number]) / self.count
        variance = float(self.squares[number]) / self.count - mean**2
        indices, values = self.indices[:, number].tolist(), self.values[:, number].tolist()
        strongest = [
            ExcitingImage(
                int(data.source_indices[index]), data.path(index), int(data.labels[index]), value
            )
            for index, value in zip(indices, values, strict=True)
        ]
        return CapsuleType(number, mean, math.sqrt(max(0.0, variance)), strongest)


def measure_capsule_types(scorers: FoldModels, data: Dataset) -> CapsuleTypes:
    """Types do not correspond between folds, so only the first is used, on its held-out images."""
    model = scorers.models[0]
    data = View(data, torch.from_numpy(np.flatnonzero(scorers.of_image == 0)))
    with evaluating(model) as ready, torch.no_grad():
        layers = ready.trace(data.batch([0])[0].to(ready.device)).layers
    if not layers:
        return CapsuleTypes(not_applicable=model.why_not("capsule-layers"))
    layer = next(iter(layers))
    _, dimensions, type_count, rows, columns = layers[layer].shape
    excitations = _search(model, data, layer, type_count)
    types = [excitations.of_type(number, data) for number in range(type_count)]

    align = None
    if rows * columns > 1 and "capsule-layers" in model.capabilities:
        align = "receptive-field" if layer in model.centres else "stretch"
    varying = sorted((each for each in types if not each.is_constant), key=lambda t: -t.deviation)
    drawn = sorted(each.number for each in varying[:MOST_DRAWN_TYPES])
    return CapsuleTypes(
        layer=layer,
        grid=(type_count, rows, columns),
        are_channels=dimensions == 1,
        align=align,
        fold=1 if len(scorers.models) > 1 else None,
        images=len(data),
        classes=list(data.classes),
        chance_of_one_label=_chance_of_one_label(data.labels, len(excitations.values)),
        types=types,
        pictures={
            number: _pictures(model, data, excitations.indices[:, number].tolist(), number, align)
            for number in drawn
        },
    )


def _search(model: Architecture, data: Dataset, layer: str, type_count: int) -> _Excitations:
    found, limit = _Excitations(type_count), BatchLimit(pass_size(model, BATCH_SIZE))
    progress = progress_bar("Finding what excites each type", len(data))
    with evaluating(model) as ready, torch.no_grad(), progress as update:
        for images, _ in data.batches(BATCH_SIZE):
            for part in limit.over(len(images), partial(_excitations, ready, layer, images)):
                found.add(part)
            update(found.count)
    return found


def _excitations(model: Architecture, layer: str, images: Tensor, rows: slice) -> Tensor:
    """(B, K), the highest value of each type's grid, as `type-map` defines that grid."""
    trace = model.trace(images[rows].to(model.device), routing=True)
    grids = trace.layers[layer].norm(dim=1)
    for routed in trace.routing:
        if routed.children.layer == layer:
            grids = routed.children.activations.reshape(grids.shape)
    excitations = grids.flatten(2).amax(dim=2).float().cpu()
    if not excitations.isfinite().all():
        raise CapsxError(f"The model's layer {layer!r} holds NaN or infinite values.")
    return excitations


def _pictures(
    model: Architecture, data: Dataset, indices: list[int], number: int, align: str | None
) -> TypePictures:
    images, _ = data.batch(indices)
    if align is None:
        return TypePictures(images, None)
    maps = api.explain(model, images, "type-map", type=number, align=align).maps
    return TypePictures(images, maps.cpu())


def _chance_of_one_label(labels: Tensor, drawn: int) -> float:
    ways = sum(math.comb(count, drawn) for count in labels.bincount().tolist())
    return ways / math.comb(len(labels), drawn)
