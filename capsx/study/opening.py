"""The models and the labelled images of a study, in any form that a user gives them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capsx import api
from capsx.api.datasets import task_to_read
from capsx.api.ensemble import Ensemble
from capsx.api.fold_models import FoldModels
from capsx.api.held_out import Models
from capsx.api.inputs import as_dataset
from capsx.core import Architecture, CapsxError, Dataset
from capsx.data.file_values import even_sample
from capsx.data.matching import for_folds, for_model
from capsx.data.splits.seen import Recogniser, UnseenPart, unseen_part, without_seen
from capsx.data.splits.splitter import grouped
from capsx.data.views import View
from capsx.loading import is_wrapped_on_loading, load_model, load_model_for
from capsx.runtime.modes import check_model
from capsx.training.checkpoint import check_finished, load_finished, read
from capsx.training.fold_checkpoints import load_folds, out_of_fold

__all__ = [
    "Models",
    "finished_model",
    "open_data",
    "open_for_command",
    "open_study",
    "task_of_model",
    "unseen_study",
    "with_axes_of",
]

#: So many images show whether data is the folds' own, of which they have seen at least this share.
_SAMPLED, _OWN_SHARE = 32, 0.9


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

    Folds score their own data out of fold, and other data with their mean. The keywords are a
    command's, as for `open_data`.
    """
    if isinstance(model, FoldModels):  # a command has opened both already
        return model, data
    folds = load_folds(model, device)
    if folds and weights:
        raise CapsxError("Give weights= only with a file.py:factory model.")
    if not (folds or weights or is_wrapped_on_loading(model)):
        model = finished_model(model, None, None, device)  # once, for its axes, task and scores
    data = open_data(
        with_axes_of(folds[0] if folds else model, data),
        folds,
        model=model,
        split=split,
        limit=limit,
        seed=seed,
        **reading,
    )
    if folds:
        try:
            own = for_folds(data, folds)
            return out_of_fold(folds, own), grouped(own)
        except CapsxError:
            if _seems_their_own(data, folds):  # so the mean would have next to nothing to score
                raise
        model = model if isinstance(model, Ensemble) else Ensemble(folds)
    model = finished_model(model, data, weights, device)
    return FoldModels.single(model, len(data)), grouped(for_model(data, model))


def with_axes_of(model: Any, data: Any) -> Any:
    """Arrays and torch data sets as a data set, since only a model can tell what their axes are."""
    if isinstance(data, str | os.PathLike | Dataset):
        return data
    model = _read_if_checkpoint(model)
    return as_dataset(data, model=model if isinstance(model, Architecture) else None)


def _read_if_checkpoint(model: Any) -> Any:
    """Its model, or a set's first fold. Any warning is left to the call that loads it for use."""
    if not isinstance(model, str | os.PathLike) or is_wrapped_on_loading(model):
        return model
    folds = load_folds(model)
    return folds[0] if folds else read(model)[0]


def task_of_model(name: str | os.PathLike[str], model: Any) -> str | None:
    """`task_to_read`, also for a checkpoint's path. A factory is run only once its data is open."""
    return task_to_read(name, _read_if_checkpoint(model))


def open_data(
    data: Any,
    folds: Sequence[Architecture] | None,
    *,
    model: Any = None,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    whole_split: bool = False,
    **reading: Any,
) -> Dataset:
    """A name or a path at its test split; but the folds' own data as they were made of it.

    With `whole_split`, the limit that the folds were made with is not applied. If no task is
    given, it is that of the folds or of the `model`.
    """
    if not isinstance(data, str | os.PathLike):
        return as_dataset(data)
    if reading.get("task") is None:
        reading["task"] = task_of_model(data, folds[0] if folds else model)
    asked: dict[str, Any] = {"split": split or "test", "limit": limit, "seed": seed}
    if folds:
        record = folds[0].history["fold"]
        own_limit = limit or (None if whole_split else record.get("limit"))
        own_split = split or record.get("split") or "test"
        own: dict[str, Any] = {"split": own_split, "limit": own_limit, "seed": 0}
        if own != asked:
            with suppress(CapsxError):  # other data need not have that split
                opened = api.dataset(data, **own, **reading)
                if _seems_their_own(opened, folds):
                    return opened
    return api.dataset(data, **asked, **reading)  # type: ignore[arg-type]


def _seems_their_own(data: Dataset, folds: Sequence[Architecture]) -> bool:
    """Whether the folds were trained on nearly all of a sample. Any two have seen all their data."""
    sample = View(data, torch.tensor(even_sample(range(len(data)), _SAMPLED)))
    seen = np.zeros(len(sample), bool)
    for fold in folds[:2]:
        if fold.seen_images is None:  # a checkpoint of format 2
            return data.name == fold.history.get("dataset")
        seen |= Recogniser(fold.seen_images).knows_images(for_model(sample, fold))
    return bool(seen.mean() >= _OWN_SHARE)


def open_for_command(
    source: str, weights: Path | None, device: str, name: str, invert: bool, **reading: Any
) -> tuple[Architecture, Dataset]:
    """The model or the set of folds that `predict` or `explain` was given, and its data set."""
    if is_wrapped_on_loading(source):
        data = open_data(name, None, **reading)
        return load_model_for(data, source, weights, device, invert=invert), data
    model = load_model(source, weights, device)
    return model, open_data(name, load_folds(model), model=model, **reading)


def finished_model(
    given: Any, data: Dataset | None, weights: str | os.PathLike[str] | None, device: str
) -> Architecture:
    """A model to score: itself, its checkpoint, or its factory's with examples from `data`."""
    if isinstance(given, str | os.PathLike):
        if is_wrapped_on_loading(given) or weights:
            given = load_model_for(data or (), given, weights, device)
        else:
            given = load_finished(given, device)
    model = check_model(given)
    check_finished(model, model.name)
    return model if data is None else model.for_data(data.task)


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
