"""A data set as a particular model needs it: with its preprocessing, and its class numbers."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from capsx.core.architecture import Architecture, UnnamedClasses
from capsx.core.axes import input_noun
from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError, CapsxWarning
from capsx.core.preprocessing import Preprocessing
from capsx.data.arrays.masked import MaskedArrays
from capsx.data.class_names import StatedClasses, match_names
from capsx.data.scaling import on_models_scale
from capsx.data.signals.models import signals_for
from capsx.data.torch_datasets import TorchDataset
from capsx.data.views import Interleaved, View, underlying
from capsx.drawing.words import listed


def for_model(data: Dataset, model: Architecture) -> View:
    """Labels are matched by name where both sides have names, and else keep their indices."""
    _check_axes(data, model)
    data = signals_for(data, model) if model.num_axes == 1 else on_models_scale(data, model)
    preprocessing = _preprocessing_for(data, model)
    if not data.labelled:
        return View(data, None, preprocessing, model.classes)
    from_torch = isinstance(underlying(data), TorchDataset)
    model_is_named = not _are_stand_ins(model.classes)
    data_is_named = not _are_stand_ins(data.classes)
    # A model with no names may still be matched to folders that are named by its indices.
    may_renumber = data_is_named and (model_is_named or not from_torch)
    if not model_is_named and not from_torch:
        _check_order_is_known(data, model)

    if list(data.classes) == list(model.classes):
        return View(data, None, preprocessing, model.classes)
    is_stated = isinstance(data.classes, StatedClasses)
    if is_stated and not model_is_named and len(data.classes) == model.num_classes:
        return View(data, None, preprocessing)
    matched = match_names(data.classes, model.classes)
    if may_renumber and len(set(matched.values())) == len(set(data.classes)):
        return _renumbered(data, model, [matched[name] for name in data.classes], from_torch)
    if _are_indices(model.classes) and len(data.classes) == model.num_classes:
        if model_is_named and not from_torch:
            _check_order_is_known(data, model)
        return View(data, None, preprocessing)
    if len(data.classes) <= model.num_classes:
        if _are_indices(data.classes):
            return View(data, None, preprocessing, model.classes)
        if from_torch and not model_is_named:
            classes = [*data.classes, *model.classes[len(data.classes) :]]
            return View(data, None, preprocessing, classes)
    strangers = [name for name in data.classes if name not in model.classes]
    raise CapsxError(
        f"The model does not know these classes of {data.name}: {listed(strangers, 10)}. Its "
        f"{model.num_classes} classes are {listed(model.classes, 30)}. Use matching data, "
        "or choose among its classes with classes=."
    )


def for_folds(data: Dataset, models: Sequence[Architecture]) -> View:
    """`for_model`, with each image in the pixel range of the fold that held it out."""
    by_range = {_scale_of(model): model for model in models}
    readings = [for_model(data, model) for model in by_range.values()]
    if len(readings) == 1:
        return readings[0]
    choices = {
        index: list(by_range).index(_scale_of(model))
        for model in models
        for index in model.history["fold"]["held_out"]
    }
    # Data of another length is refused once it is compared with the folds' records.
    return Interleaved(readings, [choices.get(index, 0) for index in range(len(data))])


def _check_axes(data: Dataset, model: Architecture) -> None:
    if isinstance(underlying(data), TorchDataset) and model.num_axes == 2:
        return  # its items may be anything that the model's transform takes
    if data.preprocessing.num_axes != model.num_axes:
        raise CapsxError(
            f"{model.name} is for {input_noun(model.num_axes)}s, and {data.name} is read as "
            f"{input_noun(data.preprocessing.num_axes)}s. If that is wrong, open it with "
            f"spatial_axes={model.num_axes}."
        )


def _preprocessing_for(data: Dataset, model: Architecture) -> Preprocessing:
    """The model's. Opening a data set at the model's size, with `image_size=`, allows stretching."""
    own, whole = model.preprocessing, underlying(data)
    if model.num_axes == 1 and own.sample_rate is None:
        return replace(own, sample_rate=data.preprocessing.sample_rate)
    if getattr(own, "stretches", True):  # a user's callable has no such field
        return own
    is_guessed = isinstance(whole, TorchDataset) or getattr(whole, "size_is_fitted", False)
    is_asked = not is_guessed and data.preprocessing.stretches
    return own.at_size(own.size) if is_asked and data.preprocessing.size == own.size else own


def _scale_of(model: Architecture) -> tuple[object, object]:
    return model.preprocessing.pixel_range, model.preprocessing.window


def _are_indices(classes: Sequence[str]) -> bool:
    return list(classes) == UnnamedClasses.up_to(len(classes))


def _are_stand_ins(classes: Sequence[str]) -> bool:
    return isinstance(classes, UnnamedClasses) and _are_indices(classes)


def _renumbered(data: Dataset, model: Architecture, names: list[str], from_torch: bool) -> View:
    """`names` are the data's classes as the model spells them."""
    for name, count in Counter(model.classes).items():
        if count > 1 and name in names:
            raise CapsxError(
                f"The model has {count} classes called {name!r}, so those of {data.name} cannot be "
                "matched to it by name. Give each class its own name."
            )
    places = [model.classes.index(name) for name in names]
    if from_torch and _are_indices(model.classes) and places != list(range(len(places))):
        message = (
            f"The classes of {data.name} are numbers in the order {_in_order(data.classes)}. They are "
            "matched by name to the model's, which count up from 0, so its indices are renumbered."
        )
        warnings.warn(message, CapsxWarning, stacklevel=1)
    preprocessing = _preprocessing_for(data, model)
    return View(data, None, preprocessing, model.classes, torch.tensor(places))


def _check_order_is_known(data: Dataset, model: Architecture) -> None:
    """ImageFolder and NumPy sort by character code, which puts 10 before 2, and Z before a."""
    theirs = sorted(data.classes)
    if isinstance(data.classes, StatedClasses) or theirs == list(data.classes):
        return
    if data.path(0) is not None or isinstance(underlying(data), MaskedArrays):
        raise CapsxError(
            f"{model.name} has no class names, so its outputs may be in the order "
            f"{_in_order(data.classes)}. If it was trained on torchvision's ImageFolder, they are "
            f"{_in_order(theirs)}. Say which with capsx.wrap(..., classes=[...]), or give your own "
            "data set's path that order with classes=, as in PATH:classes=first+second."
        )


def _in_order(classes: Sequence[str]) -> str:
    return ", ".join([*classes[:12], "..."] if len(classes) > 12 else classes)
