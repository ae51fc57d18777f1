"""A fold's checkpoint: its name, its record of what it held out, and its match with the data."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capsx.api.fold_models import FoldModels
from capsx.core import Architecture, CapsxError, CapsxWarning, Dataset
from capsx.data.views import View
from capsx.drawing.words import listed
from capsx.runtime.modes import check_model
from capsx.training.checkpoint import load

SCORES_SUFFIX = "-out-of-fold.csv"
_RECORD = {"number": int, "count": int, "held_out": list, "labels": list, "signatures": list}
#: Resizing rounds differently on other machines, so signatures are compared with a tolerance.
_SIGNATURE_TOLERANCE = 1e-3


def fold_path(out: Path, number: int) -> Path:
    """Folds are numbered from 1."""
    return out.with_stem(f"{out.stem}-fold{number}")


def signatures(data: Dataset) -> np.ndarray:
    """(N,), each image projected on one fixed direction, by which it is recognised later."""
    size = int(np.prod(data.preprocessing.shape))
    direction = np.random.RandomState(0).standard_normal(size) / np.sqrt(size)  # a frozen stream
    batches = View(data).batches(64)
    return np.concatenate([images.flatten(1).numpy() @ direction for images, _ in batches])


def fold_record(data: Dataset, held_out: np.ndarray, number: int, count: int) -> dict[str, Any]:
    """What a checkpoint keeps as `history["fold"]`. `held_out` has indices of `data`."""
    part = View(data, torch.from_numpy(held_out))
    return {
        "number": number,
        "count": count,
        "held_out": held_out.tolist(),
        "labels": part.labels.tolist(),
        "signatures": signatures(part).round(5).tolist(),
    }


def first_fold_named_by(source: str | os.PathLike[str]) -> Path | None:
    """The first fold's checkpoint, for the `out` of a training with folds or for its scores."""
    path = Path(source).expanduser()
    if not path.name:
        return None
    if path.name.endswith(SCORES_SUFFIX):
        stem = f"{path.name.removesuffix(SCORES_SUFFIX)}-fold1"
        beside = sorted(path.parent.iterdir()) if path.parent.is_dir() else []
        first = next((file for file in beside if stem in (file.stem, file.name)), None)
        if first is None:
            raise CapsxError(f"The checkpoints of the folds must lie beside {path}, as {stem}.")
        return first
    if not fold_path(path, 1).is_file():
        return None
    if path.exists():
        message = (
            f"{path} is ranked alone. For the folds that lie beside it, give "
            f"{path.stem}{SCORES_SUFFIX} or all their checkpoints."
        )
        warnings.warn(message, CapsxWarning, stacklevel=1)
        return None
    return fold_path(path, 1)


def load_folds(source: Any, device: str = "cpu") -> list[Architecture] | None:
    """The models of all folds in order, from a list or a path; None if `source` is one model."""
    if isinstance(source, str | os.PathLike):
        first = first_fold_named_by(source)
        if first is None:
            return None
        out, model = first.with_stem(first.stem.removesuffix("-fold1")), load(first, device)
        count = _record_of(model, str(first))["count"]
        source = [model, *(fold_path(out, number) for number in range(2, count + 1))]
    if not isinstance(source, list | tuple):
        return None
    models = []
    for place, each in enumerate(source, start=1):
        is_path = isinstance(each, str | os.PathLike)
        model = load(each, device) if is_path else check_model(each)
        _record_of(model, str(each) if is_path else f"Model {place} of the list")
        models.append(model)
    models.sort(key=lambda model: model.history["fold"]["number"])
    _check_complete(models)
    return models


def out_of_fold(models: Sequence[Architecture], data: Dataset) -> FoldModels:
    """Give each image to the model that held it out. `data` must already suit the models."""
    records = [model.history["fold"] for model in models]
    count = sum(len(record["held_out"]) for record in records)
    advice = "Give the data set, split= and limit= that they were trained with, or train them anew."
    if len(data) != count:
        raise CapsxError(
            f"The folds were made of {count:,} images of {models[0].history.get('dataset')}, and "
            f"{data.name} has {len(data):,}. {advice}"
        )
    of_image, found = np.empty(count, np.int64), signatures(data)
    for place, record in enumerate(records):
        held_out = np.array(record["held_out"])
        differs = np.abs(found[held_out] - record["signatures"]) > _SIGNATURE_TOLERANCE
        differs |= data.labels.numpy()[held_out] != record["labels"]
        if differs.any():
            index = int(held_out[differs.argmax()])
            raise CapsxError(
                f"{data.name} is not the data that the folds were made of: "
                f"{data.path(index) or f'image {index}'} has other pixels or another label. {advice}"
            )
        of_image[held_out] = place
    return FoldModels(models, of_image)


def _record_of(model: Architecture, name: str) -> dict[str, Any]:
    record = model.history.get("fold")
    if record is None:
        raise CapsxError(
            f"{name} is no finished fold. Several models are ranked together only if one training "
            "with folds= made them; finish an interrupted one with resume=True."
        )
    is_whole = isinstance(record, dict) and all(
        isinstance(record.get(key), kind) for key, kind in _RECORD.items()
    )
    if not is_whole or len({len(record[key]) for key in ("held_out", "labels", "signatures")}) > 1:
        raise CapsxError(f"{name} is damaged: its record of its fold is not whole.")
    return dict(record)


def _check_complete(models: Sequence[Architecture]) -> None:
    if not models:
        raise CapsxError("The list of models is empty. Give one model, or those of all folds.")
    records = [model.history["fold"] for model in models]
    numbers, count = [record["number"] for record in records], records[0]["count"]
    if len(numbers) != count or numbers != list(range(1, count + 1)):
        raise CapsxError(
            f"Give each of the {count} folds once; these are folds {listed(map(str, numbers))}."
        )
    held_out = sorted(index for record in records for index in record["held_out"])
    if held_out != list(range(len(held_out))) or any(
        _training_of(model) != _training_of(models[0]) for model in models
    ):
        raise CapsxError("These folds come from different trainings. Give those of one.")


def _training_of(model: Architecture) -> list[Any]:
    """What the folds of one training share."""
    settings = model.history.get("settings", {})
    shared = [settings.get(name) for name in ("seed", "epochs", "lr")]
    return [model.name, list(model.classes), model.preprocessing, *shared]
