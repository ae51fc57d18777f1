"""A model from what the user wrote for it: a checkpoint, `file.py:factory` or an ONNX file."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsx.adapt.examples import EXAMPLES
from capsx.adapt.factory import from_factory, from_factory_for
from capsx.adapt.onnx.loading import load_onnx
from capsx.adapt.run.wrapped import Wrapped
from capsx.adapt.thresholds import Thresholds
from capsx.api.ensemble import Ensemble
from capsx.core import Architecture, CapsxError, Dataset, Task
from capsx.data.folders.file_finding import FoundFile
from capsx.data.images import read_image
from capsx.data.pixel_range import PixelRange
from capsx.data.splits.sampling import strata, stratified_order
from capsx.data.volumes.found_scans import as_scans
from capsx.data.volumes.scans import is_volume, read_volume
from capsx.runtime.devices import choose_device
from capsx.training import checkpoint
from capsx.training.fold_checkpoints import fold_path, load_folds

#: The most volumes that are read for a factory, since each is large.
_SCANS = 4


def is_factory(source: str | os.PathLike[str]) -> bool:
    """Whether it is `file.py:factory` or `package.module:factory`, and so no checkpoint."""
    names_a_module = re.fullmatch(r"\w+(\.\w+)*:\w+", str(source)) and not os.path.exists(source)
    return bool(names_a_module or re.search(r"\.py(:\w*)?$", str(source)))


def is_onnx(source: str | os.PathLike[str]) -> bool:
    return Path(source).suffix.lower() == ".onnx"


def is_wrapped_on_loading(source: Any) -> bool:
    """Whether it names a factory or an ONNX file, which need examples and are no checkpoints."""
    return isinstance(source, str | os.PathLike) and (is_factory(source) or is_onnx(source))


def examples_of(
    images: Dataset | Sequence[FoundFile], pixel_range: PixelRange | None = None
) -> list[Tensor]:
    """Some originals, from which a factory's module gets its input size and its baseline."""
    if isinstance(images, Dataset):
        indices = stratified_order(strata(images), 0)[:EXAMPLES].tolist()
        if images.preprocessing.num_axes != 2:  # no other size is tried for these
            return [images[index][0] for index in indices]
        return list(map(images.original, indices))
    if images and is_volume(images[0].absolute):
        return [read_volume(scan.absolute, pixel_range) for scan in as_scans(images[:_SCANS])]
    return [read_image(file.path, pixel_range, warn=False) for file in images[:EXAMPLES]]


def load_model_for(
    images: Dataset | Sequence[FoundFile],
    source: str | os.PathLike[str],
    weights: str | os.PathLike[str] | None,
    device: str,
    pixel_range: PixelRange | None = None,
    invert: bool = False,
    task: str | None = None,
) -> Architecture:
    """The model that a command was given, with some of the command's images as its examples.

    An ONNX file and a bare module state no task, so they get `task`, or else the data set's.
    """
    examples = examples_of(images, pixel_range) if is_wrapped_on_loading(source) else []
    examples = [1 - each if invert else each for each in examples]
    if task is None and isinstance(images, Dataset):
        task = images.task.name
    model = load_model(source, weights, device, examples, task=task)
    if isinstance(model, Wrapped) and isinstance(images, Dataset) and model.num_axes == 1:
        rate = model.preprocessing.sample_rate or images.preprocessing.sample_rate
        model.preprocessing = replace(model.preprocessing, sample_rate=rate)
    return model


def load_model(
    source: str | os.PathLike[str],
    weights: str | os.PathLike[str] | None = None,
    device: str = "cpu",
    examples: Sequence[Tensor] = (),
    any_size: bool = False,
    task: str | None = None,
) -> Architecture:
    """A factory's module is wrapped, with `examples` to give its input size and baseline.

    `task` is that of an ONNX file or a bare module. Any other model has its own.
    """
    chosen = choose_device(device)
    if is_factory(source):
        path = Path(weights).expanduser() if weights else None
        return from_factory(str(source), path, examples, chosen, any_size, task)
    example = list(examples) if examples and is_onnx(source) else None
    return load(
        source, chosen, weights=weights, example=example, task=task if is_onnx(source) else None
    )


def load(
    path: Any,
    device: str | torch.device = "cpu",
    *,
    weights: str | os.PathLike[str] | None = None,
    example: Any = None,
    task: Task | str | None = None,
    thresholds: Thresholds | None = None,
) -> Architecture:
    """A model in eval mode, from its checkpoint, from a factory of your own or from an ONNX file.

    Args:
        path: a checkpoint, of which nothing is unpickled; or `file.py:factory` or
            `package.module:factory`, whose code is run; or a `.onnx` file, of which no code is run.
            Or the folds of one training, as the path that named them or as a list of models or
            checkpoints: they become one model, whose scores are the mean of theirs.
        device: where the model is put, and where a factory's module is probed.
        weights: a file of weights for a factory's module, opened with `weights_only=True`.
        example: inputs for `capsx.wrap`, for an ONNX file or a factory's bare module. They
            give its input size and its baseline.
        task: for those two, as in `capsx.wrap`.
        thresholds: likewise.

    Raises:
        CapsxError: if a file is damaged or does not fit, if a checkpoint needs a plugin that is
            missing, or if a factory fails.

    Warns:
        CapsxWarning: if a checkpoint's training did not finish, or if a bare module has no
            `example`, so that its input size is a guess.
    """
    asked = {"task": task, "thresholds": thresholds}
    deciding = {name: value for name, value in asked.items() if value is not None}
    if not isinstance(path, list | tuple) and is_factory(path):
        chosen = choose_device(device)
        file = Path(weights).expanduser() if weights else None
        return from_factory_for(str(path), file, example, chosen, **deciding)
    if weights:
        raise CapsxError("Give weights= only with a file.py:factory model; this file has its own.")
    if is_wrapped_on_loading(path):
        return load_onnx(Path(path), example, choose_device(device), **deciding)
    if example is not None or deciding:
        raise CapsxError(
            f"Give {next(iter(deciding), 'example')}= only with a file.py:factory model or an ONNX "
            "file; a checkpoint has its own."
        )
    folds = None if _is_checkpoint_beside_folds(path) else load_folds(path, device)
    return Ensemble(folds) if folds else checkpoint.load(path, device)


def _is_checkpoint_beside_folds(source: Any) -> bool:
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    return path is not None and path.is_file() and fold_path(path, 1).is_file()
