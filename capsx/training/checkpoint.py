"""A checkpoint: one safetensors file that holds all that rebuilds the model."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from capsx import registry
from capsx.api.marking import is_unfinished
from capsx.api.models import construct, has_trunk, outline
from capsx.core import Architecture, CapsxError, CapsxWarning
from capsx.core.architecture import SeenImages
from capsx.core.errors import describe
from capsx.core.options import Spec
from capsx.core.tasks.single_label import MULTICLASS
from capsx.data.splits.sketches import PROJECTIONS
from capsx.runtime import tensor_files
from capsx.runtime.devices import choose_device
from capsx.runtime.modes import check_model
from capsx.toolkit.trunk_loading import MissingExtra, without_pretrained_weights
from capsx.training.checkpoint_description import (
    check_description,
    stored_preprocessing,
    stored_task,
)

FORMAT_VERSION = 3
_SEEN = "seen/"
_OPTIMISER = "optimiser/"  # present only while training is unfinished


def load(path: str | os.PathLike[str], device: str | torch.device = "cpu") -> Architecture:
    """Rebuild a model from its checkpoint, in eval mode. Nothing is unpickled.

    Raises:
        CapsxError: if the file is damaged, is no checkpoint, or needs a plugin that is missing.

    Warns:
        CapsxWarning: if its training did not finish.
    """
    model, _ = read(path)
    if message := _unfinished(model, str(path)):
        warnings.warn(message, CapsxWarning, stacklevel=2)
    return model.to(choose_device(device))


def load_finished(path: str | os.PathLike[str], device: str) -> Architecture:
    """`load`, for a model that is to be scored."""
    model, _ = read(path)
    check_finished(model, str(path))
    return model.to(choose_device(device))


def check_finished(model: Architecture, name: str) -> None:
    """Refuse to score a half-trained model."""
    if message := _unfinished(model, name):
        raise CapsxError(message)


def _unfinished(model: Architecture, name: str) -> str | None:
    if not is_unfinished(model):
        return None
    return (
        f"The training of {name} did not finish: it stopped after "
        f"{model.history.get('step', 0):,} steps, so the model is half trained. To finish it, "
        "repeat the training with resume=True."
    )


def read(path: str | os.PathLike[str]) -> tuple[Architecture, dict[str, Tensor]]:
    """The model, and its optimiser's state if training is unfinished."""
    model, optimiser = _restore(*tensor_files.read(path, "checkpoint", FORMAT_VERSION), str(path))
    model.loaded_from = str(path)
    return model, optimiser


def from_bytes(content: bytes, name: str) -> tuple[Architecture, dict[str, Tensor]]:
    return _restore(*tensor_files.unpack(content, "checkpoint", FORMAT_VERSION, name), name)


def to_bytes(model: Architecture, optimiser: Mapping[str, Tensor] | None = None) -> bytes:
    if not check_model(model).blueprint:
        raise CapsxError(
            "Only a model from capsx.build or capsx.load can be saved, since a checkpoint names "
            "its architecture. Save your own module's weights with torch.save."
        )
    claims = [registry.find(kind, spec.name) for kind, spec in plugins_of(model.blueprint)]
    about = {
        **model.blueprint,
        "packages": {claim.kind: claim.package for claim in claims},
        "classes": list(model.classes),
        "preprocessing": model.preprocessing.stored(),
        "training": model.history,
    }
    extra = {_OPTIMISER + name: value for name, value in (optimiser or {}).items()}
    # Version 2 adds a pixel range and input statistics. Without them, a model is version 1.
    has_neither = model.preprocessing.pixel_range is None and model.input_statistics is None
    version = 1 if has_neither else 2
    if model.task != MULTICLASS:  # version 3 adds it
        version, about["task"] = 3, model.task.for_model(model.num_classes).stored()
    if seen := model.seen_images:  # and this
        version, about["seen"] = 3, {"salt": seen.salt, "complete": seen.is_complete}
        extra |= {f"{_SEEN}signatures": seen.signatures, f"{_SEEN}groups": seen.groups}
    return tensor_files.pack("checkpoint", version, {**model.state_dict(), **extra}, about)


def plugins_of(blueprint: Mapping[str, Any]) -> list[tuple[str, Spec]]:
    kinds = (kind for kind in ("architecture", "router") if blueprint[kind])
    return [(kind, Spec.parse(blueprint[kind])) for kind in kinds]


def _restore(
    stored: dict[str, Tensor], about: dict[str, Any], name: str
) -> tuple[Architecture, dict[str, Tensor]]:
    optimiser = {
        key.removeprefix(_OPTIMISER): stored.pop(key)
        for key in list(stored)
        if key.startswith(_OPTIMISER)
    }
    try:
        check_description(about)
        seen_images = _take_seen_images(stored, about)
        task = stored_task(about.pop("task", {}), about["classes"])
    except CapsxError as error:
        raise CapsxError(f"{name} is damaged: {error} Copy or make it again.") from error
    packages, classes, steps, history = (
        about.pop(key) for key in ("packages", "classes", "preprocessing", "training")
    )
    for kind, spec in plugins_of(about):
        if spec.name not in registry.available(kind):
            raise CapsxError(
                f"{name} needs the {kind} {spec.name!r}, from {packages[kind]}, which is not "
                "installed or is switched off. Install or register it first."
            )
    try:
        if not has_trunk(about):  # a trunk is built only once, and its name limits its size
            _check_shapes(about, stored)
        with without_pretrained_weights():
            model = construct(about, seed=0)  # loading must not advance the caller's generator
        model.load_state_dict(stored)
    except MissingExtra as error:
        raise CapsxError(f"Cannot open {name}. {error}") from error
    except Exception as error:  # a plugin's constructor may fail in any way on damaged options
        raise CapsxError(
            f"{name} is damaged, or its architecture has changed since it was saved: "
            f"{describe(error)}"
        ) from error
    model.classes, model.history = [str(each) for each in classes], history
    model.preprocessing = stored_preprocessing(steps)
    model.seen_images, model.task = seen_images, task
    return model.eval(), optimiser


def _take_seen_images(stored: dict[str, Tensor], about: dict[str, Any]) -> SeenImages | None:
    """Take the record of seen images out of a checkpoint's tensors and description."""
    signatures, groups = (stored.pop(_SEEN + name, None) for name in ("signatures", "groups"))
    described = about.pop("seen", None)
    if signatures is None and groups is None and described is None:
        return None
    if (
        signatures is None
        or groups is None
        or described is None
        or (signatures.dtype, signatures.shape[1:]) != (torch.float16, (PROJECTIONS,))
        or (groups.dtype, groups.ndim) != (torch.int64, 1)
        or not signatures.isfinite().all()
    ):
        raise CapsxError("Its record of the images that it has seen is not whole.")
    return SeenImages(signatures, groups, described["salt"], described["complete"])


def _check_shapes(blueprint: dict[str, Any], stored: Mapping[str, Tensor]) -> None:
    """Compare the declared model with the stored tensors, without allocating it."""
    model = outline(blueprint)
    if model is None:
        # A third party's constructor may need real values. The built-in ones never do.
        if registry.find("architecture", blueprint["architecture"]).package == registry.BUILT_IN:
            raise CapsxError("The model that it declares cannot be built.")
        return
    # A lazy module takes its shapes from the tensors that are loaded into it.
    for key, declared in model.state_dict(keep_vars=True).items():
        if is_lazy(declared):
            continue
        if key not in stored:
            raise CapsxError(f"The model that it declares has {key}, which the file lacks.")
        if declared.shape != stored[key].shape:
            raise CapsxError(
                f"The model that it declares has {key} of shape {tuple(declared.shape)}, but the "
                f"file holds {tuple(stored[key].shape)}."
            )
