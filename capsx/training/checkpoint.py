"""A checkpoint: one safetensors file that holds all that rebuilds the model."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from capsx import registry
from capsx.api.models import construct
from capsx.core import Architecture, CapsxError, Preprocessing
from capsx.core.errors import describe
from capsx.core.options import Spec
from capsx.runtime import tensor_files
from capsx.runtime.atomic_files import write_file
from capsx.runtime.devices import choose_device
from capsx.runtime.modes import check_model

FORMAT_VERSION = 2
_OPTIMISER = "optimiser/"  # present only while training is unfinished


def save(model: Architecture, path: str | os.PathLike[str]) -> None:
    """Write a model made by `build` or `load` to one file.

    Raises:
        CapsxError: for a wrapped model, or if the file cannot be written.

    Examples:
        >>> import capsx
        >>> capsx.save(capsx.build("em", (1, 28, 28), 10), "em.safetensors")
        >>> capsx.load("em.safetensors").name
        'em'
    """
    write_file(path, to_bytes(model))


def load(path: str | os.PathLike[str], device: str | torch.device = "cpu") -> Architecture:
    """Rebuild a model from its checkpoint, in eval mode. Nothing is unpickled.

    Raises:
        CapsxError: if the file is damaged, is no checkpoint, or needs a plugin that is missing.
    """
    return read(path)[0].to(choose_device(device))


def read(path: str | os.PathLike[str]) -> tuple[Architecture, dict[str, Tensor]]:
    """The model, and its optimiser's state if training is unfinished."""
    return _restore(*tensor_files.read(path, "checkpoint", FORMAT_VERSION), str(path))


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
    # Version 2 only adds the pixel range, so a model without one stays readable as version 1.
    version = 1 if model.preprocessing.pixel_range is None else FORMAT_VERSION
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
        packages, classes, steps, history = (
            about.pop(key) for key in ("packages", "classes", "preprocessing", "training")
        )
        for kind, spec in plugins_of(about):
            if spec.name not in registry.available(kind):
                raise CapsxError(
                    f"{name} needs the {kind} {spec.name!r}, from {packages[kind]}, which is not "
                    "installed or is switched off. Install or register it first."
                )
        model = construct(about, seed=0)  # loading must not advance the caller's generator
        model.load_state_dict(stored)
        model.classes, model.history = classes, history
        if "pixel_range" in steps:
            steps["pixel_range"] = tuple(steps["pixel_range"])
        model.preprocessing = Preprocessing(**{**steps, "size": tuple(steps["size"])})
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise CapsxError(
            f"{name} is damaged, or its architecture has changed since it was saved: "
            f"{describe(error)}"
        ) from error
    return model.eval(), optimiser
