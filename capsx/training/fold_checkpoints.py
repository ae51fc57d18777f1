"""A fold's checkpoint: its name, its record of what it held out, and its match with the data."""

import hashlib
import inspect
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capsx import registry
from capsx.api.ensemble import Ensemble
from capsx.api.fold_models import FoldModels
from capsx.core import Architecture, CapsxError, Dataset
from capsx.data.splits.fold_lists import is_fold_list, read_fold_list
from capsx.data.splits.seen import differs_from_fold, fold_signatures
from capsx.data.views import View
from capsx.drawing.words import listed
from capsx.runtime.modes import check_model
from capsx.training.checkpoint import check_finished, load_finished, plugins_of
from capsx.training.recipes import UNRECORDED_SETTINGS, Recipe

SCORES_SUFFIX = "-out-of-fold.csv"
_RECORD = {"number": int, "count": int, "held_out": list, "labels": list, "signatures": list}


def fold_path(out: Path, number: int) -> Path:
    """Folds are numbered from 1."""
    return out.with_stem(f"{out.stem}-fold{number}")


def training_digest(blueprint: dict[str, Any], recipe: Recipe, seed: int, inputs: Any) -> str:
    """What the folds of one training share, and those of no other."""
    code = []
    for kind, spec in plugins_of(blueprint):
        for base in registry.load(kind, spec.name).__mro__:
            code.append(vars(base).get("revision"))
            # As in a benchmark, capsx's own classes count by their revisions alone.
            if base.__module__.partition(".")[0] not in ("capsx", "torch"):
                with suppress(OSError, TypeError):  # a class that has no source file
                    code.append(Path(inspect.getfile(base)).read_text("utf-8", "replace"))
    text = json.dumps([blueprint, asdict(recipe), seed, inputs, code], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def fold_record(data: Dataset, held_out: np.ndarray, number: int, count: int) -> dict[str, Any]:
    """What a checkpoint keeps as `history["fold"]`. `held_out` has indices of `data`."""
    part = View(data, torch.from_numpy(held_out))
    return {
        "number": number,
        "count": count,
        "held_out": held_out.tolist(),
        "labels": part.labels.tolist(),
        "signatures": fold_signatures(part).round(5).tolist(),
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
        raise CapsxError(
            f"{path} is one model, and folds of the same name lie beside it. For the folds, give "
            f"{path.stem}{SCORES_SUFFIX} or all their checkpoints. For the one model, rename it."
        )
    return fold_path(path, 1)


def load_folds(source: Any, device: Any = "cpu") -> list[Architecture] | None:
    """The models of all folds in order, from a list or a path; None if `source` is one model."""
    if isinstance(source, Ensemble):
        return source.folds
    if is_fold_list(source):
        source = read_fold_list(source)
    if isinstance(source, str | os.PathLike):
        first = first_fold_named_by(source)
        if first is None:
            return None
        out, model = (
            first.with_stem(first.stem.removesuffix("-fold1")),
            load_finished(first, device),
        )
        count = _record_of(model, str(first))["count"]
        others = [fold_path(out, number) for number in range(2, count + 1)]
        if missing := [path.name for path in others if not path.exists()]:
            raise CapsxError(
                f"The training of {out} did not finish, since it lacks {listed(missing, 5)}. To "
                "finish it, repeat the training with resume=True."
            )
        source = [model, *others]
    if not isinstance(source, list | tuple):
        return None
    models = []
    for place, each in enumerate(source, start=1):
        is_path = isinstance(each, str | os.PathLike)
        model = load_finished(each, device) if is_path else check_model(each)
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
    if data.labelled:
        models[0].task.on_data(data.task)  # refuses labels of another form
    of_image = np.empty(count, np.int64)
    for place, record in enumerate(records):
        held_out = np.array(record["held_out"])
        differs = differs_from_fold(record, data)
        if data.labelled:
            relabelled = data.labels.numpy()[held_out] != record["labels"]
            differs |= relabelled.reshape(len(held_out), -1).any(axis=1)
        if differs.any():
            index = int(held_out[differs.argmax()])
            raise CapsxError(
                f"{data.name} is not the data that the folds were made of: "
                f"{data.path(index) or f'image {index}'} has other pixels or another label. {advice}"
            )
        of_image[held_out] = place
    return FoldModels(models, of_image)


def _record_of(model: Architecture, name: str) -> dict[str, Any]:
    check_finished(model, name)
    record = model.history.get("fold")
    if record is None:
        raise CapsxError(
            f"{name} is no finished fold. Several models act as one only if one training "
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
    mixed = CapsxError(
        "These folds come from different trainings. Give those of one. If a retraining was "
        "interrupted, repeat it with resume=True."
    )
    if any(_training_of(model) != _training_of(models[0]) for model in models):
        raise mixed
    numbers, count = [record["number"] for record in records], records[0]["count"]
    if len(numbers) != count or numbers != list(range(1, count + 1)):
        raise CapsxError(
            f"Give each of the {count} folds once; these are folds {listed(map(str, numbers))}."
        )
    held_out = sorted(index for record in records for index in record["held_out"])
    if held_out != list(range(len(held_out))):
        raise mixed


def _training_of(model: Architecture) -> list[Any]:
    """What the folds of one training share. Those of format 2 have no digest of it."""
    history, fold = model.history, model.history["fold"]
    own, preprocessing = {"images", "data_fingerprint"}, model.preprocessing
    if "training" in fold:  # the defaults of these follow each fold's own images
        own |= {"epochs", "balance"}
        preprocessing = replace(preprocessing, pixel_range=None)
    settings = {**UNRECORDED_SETTINGS, **history.get("settings", {})}
    return [
        model.blueprint,
        list(model.classes),
        [model.task.name, model.task.grades(model.classes)],
        preprocessing,
        {name: value for name, value in settings.items() if name not in own},
        history.get("code"),
        [fold.get(name) for name in ("count", "training")],
    ]
