"""Giving images to a set of folds.

If the folds were made of all of them, each goes to the fold that held it out. Otherwise they all get
the mean of the folds.
"""

import copy
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsx.api.ensemble import Ensemble
from capsx.api.fold_models import FoldModels
from capsx.api.inputs import Inputs, as_inputs
from capsx.api.passes import BATCH_SIZE
from capsx.core import Architecture, Dataset
from capsx.core.source import Source
from capsx.data.folders.file_finding import FileFinder
from capsx.data.splits.sampling import subset
from capsx.data.splits.seen import FOLD_TOLERANCE, Recogniser, fold_signatures
from capsx.data.views import View
from capsx.runtime.modes import check_model
from capsx.runtime.progress import tracked

#: One model or its file; or the folds of one training, as a list or as the path that named them.
Models = (
    Architecture
    | FoldModels
    | Sequence[Architecture | str | os.PathLike[str]]
    | str
    | os.PathLike[str]
)


def as_model(given: Any) -> Architecture:
    """A model itself, or a set of folds as one: a list of them, or the path that named them."""
    if isinstance(given, Architecture):
        return given
    from capsx.training.fold_checkpoints import load_folds  # the one place that reads them

    folds = load_folds(given)
    return Ensemble(folds) if folds else check_model(given)


def models_and_inputs(
    given: Any,
    images: Any,
    pixel_range: str | Sequence[float] | None = None,
    finder: FileFinder | None = None,
    *,
    invert: bool = False,
    of_image: np.ndarray | None = None,
) -> tuple[FoldModels, Inputs]:
    """Which model looks at each image, and the images as those models need them.

    Only data sets and files are looked up, and not if they will be inverted. So a pass over
    tensors, as a metric makes, never changes its model. `of_image` has the folds if they are known.
    """
    if isinstance(given, FoldModels):  # a command has settled it already
        return given, as_inputs(images, given.models[0])
    model = as_model(given)
    inputs = as_inputs(images, model, pixel_range, copy.deepcopy(finder))
    if inputs.data is not None:
        model = model.for_data(inputs.data.task)
    single = FoldModels.single(model, len(inputs))
    if invert or not isinstance(model, Ensemble):
        return single, inputs

    def in_their_folds(placing: np.ndarray) -> tuple[FoldModels, Inputs]:
        by_scale = {_scale_of(model): inputs}
        for fold in model.folds:
            if _scale_of(fold) not in by_scale:
                reading = as_inputs(images, fold, pixel_range, copy.deepcopy(finder))
                by_scale[_scale_of(fold)] = reading
        readings = [by_scale[_scale_of(fold)] for fold in model.folds]
        return FoldModels(model.folds, placing), _EachInItsFold(readings, placing)

    if of_image is not None:
        fits = len(of_image) == len(inputs) and of_image.max() < len(model.folds)
        return in_their_folds(of_image) if fits else (single, inputs)
    for placing, signatures in _guesses(model, inputs):
        models, own = in_their_folds(placing)
        if _have_signatures(own, signatures):
            return models, own
    return single, inputs


def _scale_of(model: Architecture) -> tuple[object, object]:
    return model.preprocessing.pixel_range, model.preprocessing.window


def _guesses(model: Ensemble, inputs: Inputs) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Each image's fold, and the signatures of which it must then have one.

    The first guess goes by the images' indices in a data set, the last by which fold never saw them.
    """
    if inputs.data is None and not all(source.file for source in inputs.sources()):
        return
    records = [fold.history["fold"] for fold in model.folds]
    at_index = {
        index: (place, signature)
        for place, record in enumerate(records)
        for index, signature in zip(record["held_out"], record["signatures"], strict=True)
    }
    if inputs.data is not None:
        for indices in _indices_among(inputs.data, len(at_index), records[0].get("limit")):
            places, signatures = zip(*(at_index[index] for index in indices), strict=True)
            yield np.array(places), list(np.array(signatures)[:, None])
    seen = [member.seen_images for member in model.members]
    recognisers = [Recogniser(record) for record in seen if record is not None]
    if len(recognisers) < len(seen):
        return
    placing: list[int] = []
    for _, images in _batches(inputs):
        is_new = np.stack([~each.knows_images(images) for each in recognisers], axis=1)
        if (is_new.sum(axis=1) != 1).any():
            return
        placing += is_new.argmax(axis=1).tolist()
    stored = [np.array(record["signatures"]) for record in records]
    yield np.array(placing), [stored[place] for place in placing]


def _indices_among(data: Dataset, count: int, limit: int | None) -> Iterator[list[int]]:
    """The images' indices in each set of `count` images that `data` may have been taken from."""
    rows = torch.arange(len(data))
    while True:
        if len(data) == count:
            yield rows.tolist()
        elif limit == count < len(data):
            limited = subset(data, limit, seed=0)
            assert isinstance(limited, View)
            places = {row: place for place, row in enumerate(limited.indices.tolist())}
            if places.keys() >= set(rows.tolist()):
                yield [places[row] for row in rows.tolist()]
        if not isinstance(data, View):
            return
        rows, data = data.indices[rows], data.source


def _have_signatures(inputs: Inputs, signatures: Sequence[np.ndarray]) -> bool:
    return all(
        np.abs(signatures[row] - found).min() <= FOLD_TOLERANCE
        for rows, images in _batches(inputs)
        for row, found in zip(rows, fold_signatures(images), strict=True)
    )


def _batches(inputs: Inputs) -> Iterator[tuple[list[int], Tensor]]:
    for block in tracked(torch.arange(len(inputs)).split(BATCH_SIZE), "Finding each one's fold"):
        yield block.tolist(), inputs[block.tolist()]


class _EachInItsFold(Inputs):
    """Each image in the pixel range of its fold."""

    def __init__(self, readings: Sequence[Inputs], of_image: np.ndarray) -> None:
        self._readings, self._of_image = readings, of_image
        self.data, self.device = readings[0].data, readings[0].device

    def __len__(self) -> int:
        return len(self._of_image)

    def __getitem__(self, indices: list[int]) -> Tensor:
        readings = [self._readings[self._of_image[index]] for index in indices]
        if all(reading is readings[0] for reading in readings):
            return readings[0][indices]
        return torch.cat([each[[index]] for each, index in zip(readings, indices, strict=True)])

    def source(self, index: int) -> Source:
        return self._readings[self._of_image[index]].source(index)
