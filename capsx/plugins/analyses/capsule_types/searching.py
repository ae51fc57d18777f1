"""For each type of the first capsule layer, the images that excite it most."""

import math
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from capsx.core import (
    NOT_IN_JSON,
    AnalysisRun,
    Architecture,
    CapsxError,
    Dataset,
    ImageBatch,
    NotApplicable,
    Task,
)
from capsx.plugins.analyses.image_classes import Label
from capsx.toolkit import heatmap, upsample

IMAGES_PER_TYPE, MOST_DRAWN_TYPES = 6, 16


@dataclass(frozen=True)
class ExcitingImage:
    index: int  #: in the whole split
    path: str | None
    label: Label | None  #: None if the data has no labels
    excitation: float  #: the activation of the type's most active capsule on this image


@dataclass(frozen=True)
class CapsuleType:
    number: int  #: from 0, as `type-map` counts
    mean: float  #: of its excitation over the images
    deviation: float
    strongest: list[ExcitingImage]  #: the most exciting first

    @property
    def is_constant(self) -> bool:
        """Whether every image excites it alike, up to rounding."""
        return self.deviation <= 1e-5 * self.mean


@dataclass(frozen=True)
class TypePictures:
    images: Tensor  #: (N, C, H, W), the type's `strongest`
    maps: Tensor | None  #: (N, H, W); None on a grid of one cell


@dataclass(frozen=True)
class CapsuleTypes:
    """The types of a model's first capsule layer, with the images that excite each most."""

    #: Why the model has no types to show, in which case the other fields are empty.
    not_applicable: str | None = None
    layer: str | None = None
    grid: tuple[int, ...] | None = None  #: types, and the cells along each axis
    #: True if each type is one channel of an ordinary network, and no capsule.
    are_channels: bool = False
    align: str | None = None  #: the option with which `type-map` made the maps
    fold: int | None = None  #: whose model was used, on the images that it held out
    images: int = 0
    classes: list[str] = field(default_factory=list)
    #: The chance that as many independent units as a type's list holds, drawn at random, share a
    #: label. It is the mean over the types that vary, and None with no labels.
    chance_of_one_label: float | None = 0.0
    types: list[CapsuleType] = field(default_factory=list)
    #: By number, for the types that are drawn: those whose excitation varies most.
    pictures: dict[int, TypePictures] = field(
        default_factory=dict, repr=False, compare=False, metadata=NOT_IN_JSON
    )
    task: Task | None = field(default=None, repr=False, compare=False, metadata=NOT_IN_JSON)

    @property
    def noun(self) -> str:
        return "channel" if self.are_channels else "type"


class _Excitations:
    """Each type's strongest images and moments so far, in memory that does not grow."""

    def __init__(self, types: int) -> None:
        self.count = 0
        self.values = torch.empty(0, types)  #: (N, K), descending in each column
        self.indices = torch.empty(0, types, dtype=torch.long)
        self.total = torch.zeros(types, dtype=torch.float64)
        self.squares = torch.zeros(types, dtype=torch.float64)

    def add(self, batch: tuple[Tensor, Tensor]) -> None:
        """The next images' indices, and their (B, K) excitations. In a tie the earlier leads."""
        indices, excitations = batch
        new_indices = indices[:, None].expand_as(excitations)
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
        labels = data.labels[indices].tolist() if data.labelled else [None] * len(indices)
        strongest = [
            ExcitingImage(int(data.source_indices[index]), data.path(index), label, value)
            for index, label, value in zip(indices, labels, values, strict=True)
        ]
        return CapsuleType(number, mean, math.sqrt(max(0.0, variance)), strongest)


def search_types(run: AnalysisRun) -> CapsuleTypes:
    """Types do not correspond between folds, so only the first is used, on its held-out images."""
    model, data, searched = run.models[0], run.data, np.flatnonzero(run.folds == 0)
    layers = run.stream(lambda model, batch: model.trace(batch.images).layers or {}, searched[:1])
    if not layers:
        return CapsuleTypes(not_applicable=model.why_not("capsule-layers"))
    layer = next(iter(layers))
    _, dimensions, type_count, *cells = layers[layer].shape
    excitations = _Excitations(type_count)
    run.stream(partial(_excitations, layer), searched, collect=excitations.add)
    types = [excitations.of_type(number, data) for number in range(type_count)]

    align = None
    if math.prod(cells) > 1 and "capsule-layers" in model.capabilities:
        align = _alignment(model, layer, layers[layer], data.batch(searched[:1].tolist())[0])
    varying = sorted((each for each in types if not each.is_constant), key=lambda t: -t.deviation)
    drawn = sorted(each.number for each in varying[:MOST_DRAWN_TYPES])
    ids = run.group_ids
    listed_units = [
        len(np.unique(ids[excitations.indices[:, each.number].numpy()]))
        for each in varying or types
    ]
    chance = None
    if data.labelled:
        unit_labels = data.labels[searched[np.unique(ids[searched], return_index=True)[1]]]
        chance = fmean(_chance_of_one_label(unit_labels, count) for count in listed_units)
    return CapsuleTypes(
        layer=layer,
        grid=(type_count, *cells),
        are_channels=dimensions == 1,
        align=align,
        fold=1 if len(run.models) > 1 else None,
        images=len(searched),
        classes=list(data.classes),
        chance_of_one_label=chance,
        types=types,
        task=run.task,
        pictures={
            number: _pictures(run, excitations.indices[:, number].tolist(), layer, number, align)
            for number in drawn
        },
    )


def _alignment(model: Architecture, layer: str, capsules: Tensor, images: Tensor) -> str | None:
    """How the layer's cells are put on the image; None if they cannot be."""
    try:
        upsample(capsules[:, 0], model, layer=layer, images=images)
    except NotApplicable:
        return None
    has_fields = model.num_axes == 2 and "receptive-fields" in model.capabilities
    return "receptive-field" if has_fields else "stretch"


def _grids(model: Architecture, images: Tensor, layer: str) -> Tensor:
    """(B, K, H, W), each type's activations, as `type-map` defines them."""
    trace = model.trace(images, routing=True)
    grids = trace.layers[layer].norm(dim=1)
    for routed in trace.routing:
        if routed.children.layer == layer:
            grids = routed.children.activations.reshape(grids.shape)
    return grids


def _excitations(layer: str, model: Architecture, batch: ImageBatch) -> tuple[Tensor, Tensor]:
    excitations = _grids(model, batch.images, layer).flatten(2).amax(dim=2).float().cpu()
    if not excitations.isfinite().all():
        raise CapsxError(f"The model's layer {layer!r} holds NaN or infinite values.")
    return batch.indices, excitations


def _pictures(
    run: AnalysisRun, indices: list[int], layer: str, number: int, align: str | None
) -> TypePictures:
    def type_maps(model: Architecture, batch: ImageBatch) -> Tensor:
        grids = _grids(model, batch.images, layer)[:, number : number + 1]
        centred = align == "receptive-field"
        return heatmap(
            upsample(grids, model, layer=layer, images=batch.images, centred=centred)[:, 0]
        )

    images, _ = run.data.batch(indices)
    return TypePictures(images, run.stream(type_maps, indices) if align else None)


def _chance_of_one_label(labels: Tensor, drawn: int) -> float:
    counts = labels.unique(dim=0, return_counts=True)[1]
    ways = sum(math.comb(count, drawn) for count in counts.tolist())
    return ways / math.comb(len(labels), drawn)
