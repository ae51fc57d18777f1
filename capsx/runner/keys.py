"""Keys that change exactly when a result would."""

import hashlib
import json
import re
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from capsx import registry
from capsx.core import Architecture, Dataset
from capsx.core.options import Spec
from capsx.runner.fingerprint import source_fingerprint
from capsx.runtime.tensor_files import checksum


def key_of(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _plain(value: Any) -> str:
    return checksum({"": value}) if isinstance(value, Tensor) else repr(value)


def plugin_key(kind: str, spec: Spec) -> str:
    source = source_fingerprint(registry.load(kind, spec.name))
    return key_of(kind, spec.name, dict(spec.options), source)


def model_key(model: Architecture) -> str:
    """From its weights, its options, and the source of every kind of module in it."""
    settings = [
        (k, v) for module in model.modules() for k, v in vars(module).items() if k != "training"
    ]
    plain = [(k, v) for k, v in settings if isinstance(v, bool | int | float | str)]
    code: set[Any] = {
        *map(type, model.modules()),
        *(v for _, v in settings if isinstance(v, FunctionType)),
    }
    state = {name: value for name, value in model.state_dict().items() if torch.is_tensor(value)}
    return key_of(
        checksum(state),
        model.blueprint,
        sorted(map(source_fingerprint, code)),
        plain,
        _shown(model),
    )


def _shown(model: Architecture) -> str:
    """Its printed form, which holds a wrapped model's layout, less any memory addresses."""
    return re.sub(r"0x[0-9a-f]+", "", repr(model))


def data_key(data: Dataset) -> str:
    """From the pixels and labels themselves, so a file that was edited or moved is seen as it is."""
    return key_of([key_of(*batch) for batch in data.batches(256)], list(data.classes), data.top_k)
