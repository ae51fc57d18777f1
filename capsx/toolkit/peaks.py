"""The peaks of `auto`'s maps, each described by the trunk's features there."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from capsx import registry
from capsx.core import Architecture, Attribution, Batch, ImageBatch, NotApplicable, per_channel
from capsx.core.heatmaps import heatmap, is_constant
from capsx.toolkit.cells.fields import CENTRE, spacing
from capsx.toolkit.cells.measuring import cell_places
from capsx.toolkit.choosing import Choice
from capsx.toolkit.feature_grids import FeatureGrid
from capsx.toolkit.stand_ins import WithStandIns
from capsx.toolkit.trunk_traces import Keeping, TrunkTrace, trunk_grids


@dataclass(frozen=True)
class Peaks:
    """Where each image's map is highest, and what the trunk sees there."""

    positions: Tensor  #: (B, axes) on the CPU; in an image, rows and columns
    is_blank: Tensor  #: (B,); a blank map has no peak, so its other values mean nothing
    features: Tensor | None  #: (B, F), each grid's of unit length; None if no trunk was found
    grids: Sequence[FeatureGrid]  #: those that gave the features
    is_one_pass: bool  #: whether one pass and its gradient made the maps


def auto_choice(model: Architecture) -> Choice:
    """The method that `auto` picks for this model, which must be in eval mode."""
    return registry.create("explainer", "auto").choose(model)


def auto_peaks(
    model: Architecture, given: ImageBatch, scores: Tensor, seed: int, targets: Tensor | None = None
) -> Peaks:
    """For (B,) `targets`, or the classes that the (B, J) scores predict, in a stream with gradients.

    The features are those of the finer grids that vote-cam reads, or else of the trunk's last grid.
    They are kept from the pass that makes the maps. The batch must fit one pass of the model. No
    other method stands in for a blank map, since that could take hundreds of passes.
    """
    explainer, images = auto_choice(model).explainer, given.images.requires_grad_()
    if isinstance(explainer, WithStandIns):
        explainer = explainer.method
    describer = model.branches[0]  # of folds with a trunk each, the first describes every peak
    grids, count = trunk_grids(describer)[-1:], len(images)
    with Keeping(grids) if grids else nullcontext() as keeping:
        trace = explainer.first_pass(model, images)
    if isinstance(trace, TrunkTrace):
        last_cells = math.prod(trace.grids[0].size)
        grids = [grid for grid in trace.grids if math.prod(grid.size) > last_cells]
        grids = grids or [trace.grids[0]]
        activations = _activations(trace, grids)
    elif trace is None and grids:
        activations = _activations(TrunkTrace.of(describer, images, grids), grids)
    else:
        kept = [keeping.tensor_of(grid, count) for grid in grids if keeping]
        activations = [
            grid.arranged(each.detach()[:count]) for grid, each in zip(grids, kept, strict=True)
        ]

    scores = scores.to(images.device)
    batch = Batch(
        images=images.requires_grad_(trace is not None),
        targets=model.task.default_class(scores) if targets is None else targets.to(images.device),
        scores=scores,
        baseline=per_channel(model.baseline, model.num_axes).to(images, copy=True),
        seed=seed,
        batch_size=given.batch_size,
        trace=trace,
    )
    found = explainer.attribute(model, batch)
    raw = (found.raw if isinstance(found, Attribution) else found).detach().float()
    if not raw.isfinite().all():
        raise NotApplicable("the model's maps are NaN or infinite; try `capsx doctor MODEL`")
    maps = heatmap(raw)
    highest = maps.flatten(1).argmax(dim=1).cpu()
    positions = torch.stack(torch.unravel_index(highest, maps.shape[1:]), dim=1)
    features = [
        _features_at(positions, each, centres)
        for each, centres in zip(
            activations, _centres(describer, grids, images.detach()), strict=True
        )
    ]
    joined = torch.cat(features, dim=1) if features else None
    return Peaks(positions, is_constant(maps), joined, grids, trace is not None)


def _activations(trace: TrunkTrace, grids: Sequence[FeatureGrid]) -> list[Tensor]:
    def of_grid(grid: FeatureGrid) -> Tensor:
        place = list(trace.grids).index(grid)
        parts = [tensors[place].detach()[:count] for count, tensors in trace.passes]
        return grid.arranged(torch.cat(parts))

    return [of_grid(grid) for grid in grids]


def _centres(model: Architecture, grids: Sequence[FeatureGrid], images: Tensor) -> list[Tensor]:
    """For each grid, the middles of its cells' fields, (1 or B, cells, 2)."""
    if not grids:
        return []
    on_grey = cell_places(model, grids)
    by_image = [on_grey]
    if any(places and places.varies for places in on_grey):
        by_image = [cell_places(model, grids, image) for image in images]
    centres = []
    for fallback, of_grid in zip(on_grey, zip(*by_image, strict=True), strict=True):
        assert fallback  # `trunk_grids` lists no grid that cannot be placed
        fields = [(places or fallback).field[..., CENTRE].flatten(0, 1) for places in of_grid]
        centres.append(torch.stack(fields))
    return centres


def _features_at(positions: Tensor, activations: Tensor, centres: Tensor) -> Tensor:
    """(B, C). The nearest cells are blended, so that a shift by a pixel changes little."""
    deviation = max(spacing(centres[0]), 1.0) / 2
    distances = (centres - positions[:, None]).square().sum(dim=2)
    weights = (-distances / (2 * deviation**2)).softmax(dim=1).float().to(activations.device)
    return F.normalize(torch.einsum("bcn,bn->bc", activations.flatten(2).float(), weights), dim=1)
