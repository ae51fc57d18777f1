"""The scores from which a wrapped model predicts each class: given, or chosen on validation data."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from capsx.adapt.run.wrapped import Wrapped
from capsx.api.passes import class_scores
from capsx.core import Architecture, CapsxError, CapsxWarning, Dataset
from capsx.core.errors import unknown_name
from capsx.data.matching import for_model
from capsx.data.splits.seen import with_images
from capsx.drawing.words import counted, listed

Thresholds = float | Sequence[float] | np.ndarray | Tensor | Mapping[str, float] | Dataset
_MOST_LISTED = 6


def set_thresholds(model: Wrapped, given: Thresholds | None) -> None:
    """Give the model its thresholds, and say in its summary what they are."""
    origin = " (thresholds= sets them, or chooses them on validation data)"
    if isinstance(given, Dataset):
        _choose_on(model, given)
        origin = f", as chosen on {counted(len(given), 'image')} of {given.name}"
    elif given is not None:
        model.task, origin = model.task.with_thresholds(_one_for_each_class(model, given)), ""
    if decision := describe_thresholds(model):
        model.found["prediction"] = decision + origin


def describe_thresholds(model: Architecture) -> str | None:
    """None if it has none."""
    thresholds = model.task.stored().get("thresholds")
    if thresholds is None:
        return None
    values = [f"{value:.3g}" for value in thresholds]
    if len(set(values)) == 1:
        return f"each class whose score reaches {values[0]}"
    each = [f"{value} for {name}" for value, name in zip(values, model.classes, strict=True)]
    return f"each class whose score reaches its threshold: {listed(each, _MOST_LISTED)}"


def _one_for_each_class(model: Architecture, given: object) -> Tensor:
    if isinstance(given, Mapping):
        for name in given:
            if str(name) not in model.classes:
                raise unknown_name("class for thresholds=", name, model.classes)
        by_name = {str(name): value for name, value in given.items()}
        if missing := [name for name in model.classes if name not in by_name]:
            raise CapsxError(f"thresholds= has none for {listed(missing, _MOST_LISTED)}.")
        given = [by_name[name] for name in model.classes]
    try:
        values = torch.as_tensor(given, dtype=torch.float32).flatten().expand(model.num_classes)
    except (TypeError, ValueError, RuntimeError) as error:
        raise CapsxError(
            f"thresholds must be one number, {model.num_classes} for the classes, or validation "
            f"images that capsx.dataset opened, got {given!r}."
        ) from error
    if not ((values >= 0) & (values <= 1)).all():
        raise CapsxError(
            f"thresholds are scores from 0 to 1, got {given!r}. For a threshold on a logit, give "
            "its sigmoid."
        )
    return values


def _choose_on(model: Wrapped, validation: Dataset) -> None:
    # A task that has no thresholds refuses here, before any image is read.
    model.task.with_thresholds(torch.zeros(model.num_classes))
    if not validation.labelled:
        raise CapsxError(f"{validation.name} has no labels, so no thresholds can be chosen on it.")
    task, data = model.task.on_data(validation.task), for_model(validation, model)
    model.task = task.fitted(class_scores(model, data), data.labels)
    model.seen_images = replace(with_images(None, data), is_complete=False)

    present = task.present(data.labels, model.num_classes)
    absent = task.absent(data.labels, model.num_classes)
    has_both = (present.any(dim=0) & absent.any(dim=0)).tolist()
    if left := [name for name, both in zip(model.classes, has_both, strict=True) if not both]:
        message = (
            f"A threshold is chosen on images with its class and images without. {data.name} lacks "
            f"one kind for {listed(left, _MOST_LISTED)}, so the default threshold stays there."
        )
        warnings.warn(message, CapsxWarning, stacklevel=4)
