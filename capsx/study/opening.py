"""The models and the labelled images of a study, in any form that a user gives them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from capsx import api
from capsx.api.fold_models import FoldModels
from capsx.api.inputs import as_dataset
from capsx.core import Architecture, CapsxError, Dataset
from capsx.data.matching import for_folds, for_model
from capsx.data.splits.seen import UnseenPart, unseen_part, without_seen
from capsx.data.splits.splitter import grouped
from capsx.loading import is_factory, load_model_for
from capsx.runtime.modes import check_model
from capsx.training.checkpoint import check_finished, load_finished
from capsx.training.fold_checkpoints import load_folds, out_of_fold

#: One model or its file; or the folds of one training, as a list or as the path that named them.
Models = (
    Architecture
    | FoldModels
    | Sequence[Architecture | str | os.PathLike[str]]
    | str
    | os.PathLike[str]
)


def open_study(
    model: Models,
    data: Any,
    *,
    weights: Path | None = None,
    device: str = "cpu",
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    **reading: Any,
) -> tuple[FoldModels, Dataset]:
    """Which model scores which image, and the data as those models need it, searched for copies.

    The keywords are a command's. A name or a path is opened at the split and the limit that folds
    were made of, and else at its test split.
    """
    if isinstance(model, FoldModels):  # a command has opened both already
        return model, data
    folds = load_folds(model, device)
    if folds:
        if weights:
            raise CapsxError("Give weights= only with a file.py:factory model.")
        trained_on = folds[0].history["fold"]
        split, limit = split or trained_on.get("split"), limit or trained_on.get("limit")
        seed = 0  # as in training
    if isinstance(data, str | os.PathLike):
        data = api.dataset(data, split=split or "test", limit=limit, seed=seed, **reading)
    data = as_dataset(data)
    if folds:
        data = for_folds(data, folds)
        return out_of_fold(folds, data), grouped(data)
    model = finished_model(model, data, weights, device)
    return FoldModels.single(model, len(data)), grouped(for_model(data, model))


def finished_model(
    given: Any, data: Dataset | None, weights: str | os.PathLike[str] | None, device: str
) -> Architecture:
    """A model to score: itself, its checkpoint, or its factory's with examples from `data`."""
    if isinstance(given, str | os.PathLike):
        if is_factory(given) or weights:
            given = load_model_for(data or (), given, weights, device)
        else:
            given = load_finished(given, device)
    model = check_model(given)
    check_finished(model, model.name)
    return model


def unseen_study(
    models: FoldModels, data: Dataset, include_seen: bool
) -> tuple[FoldModels, UnseenPart]:
    """The images that their own model has not seen, and which model scores each."""
    first = models.models[0]
    if models.are_folds:
        # The data may have groups, or copies, that were not known when the folds were made.
        group_ids = grouped(data).group_ids
        placings = np.unique(np.stack([group_ids, models.of_image]), axis=1)
        is_divided = np.bincount(placings[0])[group_ids] > 1
        part = without_seen(data, is_divided, f"{first.name}, in its folds,", include_seen)
    else:
        part = unseen_part(first, data, include_seen)
    return FoldModels(models.models, models.of_image[part.kept]), part
