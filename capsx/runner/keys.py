"""Keys made of what is known exactly. `Versions` adds a check of behaviour to them."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from capsx import registry
from capsx.core import Architecture, Dataset, Task
from capsx.core.options import Spec
from capsx.core.tasks.single_label import MULTICLASS
from capsx.data.masks.prepared import prepared_mask
from capsx.runner.source_code import source_digests
from capsx.runtime.progress import tracked, tracked_batches
from capsx.runtime.tensor_files import checksum


def key_of(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def task_file(*parts: Any) -> str:
    """Where a run folder stores the work that these parts decide."""
    return f"tasks/{key_of(*parts)}.safetensors"


def _plain(value: Any) -> str:
    return checksum({"": value}) if isinstance(value, Tensor) else repr(value)


def code_key(*classes: type) -> str:
    """From their revisions and a third party's source. capsx's own source never counts."""
    revisions = []
    for cls in classes:
        revisions += [vars(base)["revision"] for base in cls.__mro__ if "revision" in vars(base)]
    return key_of(revisions, source_digests(classes))


def plugin_key(kind: str, spec: Spec) -> str:
    plugin = registry.find(kind, spec.name)
    cls = plugin.load()
    # One file may hold several classes, any of which can be given this name.
    class_name = None if plugin.package == registry.BUILT_IN else cls.__qualname__
    key = key_of(kind, spec.name, dict(spec.options), class_name, code_key(cls))
    files = file_digests(spec.options)
    return key_of(key, files) if files else key


def file_digests(options: Mapping[str, Any]) -> dict[str, str]:
    """By its name, a digest of each file that an option names, since a file may be replaced."""
    digests = {}
    for value in options.values():
        for name in value if isinstance(value, list | tuple) else [value]:
            if isinstance(name, str | os.PathLike) and os.path.isfile(os.path.expanduser(name)):
                with open(os.path.expanduser(name), "rb") as stream:
                    digests[os.fspath(name)] = hashlib.file_digest(stream, "sha256").hexdigest()
    return digests


def model_key(model: Architecture) -> str:
    """From its weights, all its buffers, its options, and the code of its modules."""
    state = {**model.state_dict(), **dict(model.named_buffers())}
    tensors = {name: value.to_dense() for name, value in state.items() if torch.is_tensor(value)}
    classes = [type(module) for module in model.modules()]
    # Guided backpropagation, for one, depends on which kinds of module do the work.
    kinds = [cls.__name__ for cls in classes if not cls.__module__.startswith("capsx.")]
    return key_of(
        checksum(tensors),
        model.blueprint,
        kinds,
        code_key(*dict.fromkeys(classes)),
        model.preprocessing,
        model.centres,
        sorted(model.capabilities),
        *stated_task(model.task).items(),
    )


def stated_task(task: Task) -> dict[str, Any]:
    """As a run folder records it, with any thresholds. The default task needs no record."""
    return {} if task == MULTICLASS else task.stored()


def data_key(data: Dataset) -> str:
    """From the pixels and labels themselves, so a file that was edited or moved is seen as it is."""
    batches = tracked_batches(data, 256, "Hashing")
    return key_of([key_of(*batch) for batch in batches], list(data.classes), data.top_k)


def annotations_key(data: Dataset) -> str:
    """From the masks and groups, which an analysis may read besides the pixels and labels."""
    indices = tracked(range(len(data)), "Hashing masks")
    masks = [key_of(prepared_mask(data, index)) for index in indices]
    return key_of(masks, None if data.groups is None else list(map(str, data.groups)))
