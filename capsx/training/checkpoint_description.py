"""Checks on a checkpoint's JSON description, which its checksum does not cover."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from capsx.core import CapsxError, Preprocessing, Task
from capsx.core.axes import ANY_AXES
from capsx.core.options import Spec, in_range
from capsx.core.tasks.naming import task_from
from capsx.data.arrays.labels import MAX_CLASSES
from capsx.data.pixel_range import as_dicom_window, as_pixel_range

MAX_CHANNELS = 4096
MAX_PIXELS = 4096 * 4096

_NOTHING = type(None)
_Types = Mapping[str, tuple[type, ...]]
_DESCRIPTION: _Types = {
    "architecture": (str,),
    "preset": (str, _NOTHING),
    "options": (dict,),
    "router": (str, _NOTHING),
    "input_shape": (list,),
    "num_classes": (int,),
    "packages": (dict,),
    "classes": (list,),
    "preprocessing": (dict,),
    "training": (dict,),
}
_PREPROCESSING: _Types = {"channels": (int,), "size": (list,), "crop": (int, _NOTHING)}
_TRAINING: _Types = {
    "dataset": (str,),
    "settings": (dict,),
    "finished": (bool,),
    "step": (int,),
    "seconds": (int, float),
    "totals": (list,),
    "epochs": (list,),
    "code": (dict,),
}
_SEEN: _Types = {"salt": (str,), "complete": (bool,)}


def check_description(about: Mapping[str, Any]) -> None:
    """Raise a CapsxError that names the first missing, mistyped or absurd entry."""
    _check_types(about, _DESCRIPTION)
    _check_types(about["preprocessing"], _PREPROCESSING)
    if "seen" in about:
        _check_types(about, {"seen": (dict,)})
        _check_types(about["seen"], _SEEN)
    history = about["training"]  # empty before training
    _check_types(history, {key: _TRAINING[key] for key in history if key in _TRAINING})
    for kind in ["architecture", "router"] if about["router"] else ["architecture"]:
        if not Spec.parse(about[kind]).name or not isinstance(about["packages"].get(kind), str):
            raise CapsxError(f"It does not name its {kind} and the package that has it.")
    classes = about["classes"]
    count = in_range("Its num_classes", about["num_classes"], 2, MAX_CLASSES)
    if len(classes) != count or not all(isinstance(name, str | int) for name in classes):
        raise CapsxError(f"Its classes must be {count} names, got {reprlib.repr(classes)}.")
    _check_input_shape(about["input_shape"])
    prepared = stored_preprocessing(about["preprocessing"]).shape
    if list(prepared) != about["input_shape"]:
        raise CapsxError(
            f"Its preprocessing gives images of shape {reprlib.repr(prepared)}, but its model "
            f"takes {tuple(about['input_shape'])}."
        )


def stored_preprocessing(steps: Mapping[str, Any]) -> Preprocessing:
    size = tuple(in_range("Each of its size", side, 1, MAX_PIXELS) for side in steps["size"])
    if steps["crop"] is not None:
        in_range("Its crop", steps["crop"], 0, MAX_PIXELS)
    pixel_range = as_pixel_range(steps.get("pixel_range"))
    window = as_dicom_window(steps.get("window"))
    if (rate := steps.get("sample_rate")) is not None:
        in_range("Its sample_rate", rate, 1e-12)
    return Preprocessing(
        steps["channels"], size, steps["crop"], pixel_range, window, sample_rate=rate
    )


def stored_task(fields: Any, classes: Sequence[str | int]) -> Task:
    """A file with none is multiclass."""
    names = [str(name) for name in classes]
    try:
        task = task_from({**fields})
        task.grades(names)
        margins = task.class_margins(torch.zeros(len(names), device="cpu").expand(2, -1))
        one_each = task.of_images([0]) is task  # a run's thresholds are for each of its images
    except (CapsxError, TypeError, ValueError, RuntimeError, OverflowError):
        pass
    else:
        if one_each and margins.isfinite().all():
            return task
    raise CapsxError(f"Its task cannot be {reprlib.repr(fields)}, with {len(names)} classes.")


def _check_types(entries: Mapping[str, Any], expected: _Types) -> None:
    for key, types in expected.items():
        if key not in entries:
            raise CapsxError(f"Its description has no {key}.")
        if type(entries[key]) not in types:
            raise CapsxError(f"Its {key} cannot be {reprlib.repr(entries[key])}.")


def _check_input_shape(shape: list[Any]) -> None:
    if len(shape) - 1 not in ANY_AXES:
        raise CapsxError(f"Its input_shape cannot be {reprlib.repr(shape)}.")
    channels, *size = (in_range("Each of its input_shape", n, 1, MAX_PIXELS) for n in shape)
    if channels > MAX_CHANNELS or channels * math.prod(size) > 3 * MAX_PIXELS:
        raise CapsxError(f"Its input_shape, {shape}, is larger than a 4096 x 4096 colour image.")
