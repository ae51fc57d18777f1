"""Files of signals as a model's inputs. The model says how long a window is."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from capsx.api.datasets import dataset, task_to_read
from capsx.core import Architecture, CapsxError, Dataset
from capsx.core.dataset import drop_labels
from capsx.core.options import Spec
from capsx.data.matching import for_model
from capsx.data.signals.dataset import SignalData
from capsx.data.signals.files import may_hold_signals, numbers_in_a_row, tables_per_split
from capsx.data.signals.numbers import TEXT_SUFFIXES
from capsx.data.signals.signal import Signal


def name_signals(paths: Sequence[str | os.PathLike[str]]) -> bool:
    """Whether all may be signals, and none is an image. A path may have options."""
    return all(may_hold_signals(_path_of(Spec.parse_path(str(path)))) for path in paths)


def open_signal_files(paths: Sequence[str | os.PathLike[str]], model: Architecture) -> Dataset:
    """One table keeps its labels. Recordings, and the files of a list, are read without any."""
    parts = [_open(Spec.parse_path(str(path)), model) for path in paths]
    if len(parts) == 1:
        return parts[0]
    signals = []
    for path, part in zip(paths, parts, strict=True):
        for index in range(len(part)):
            file = part.path(index) or Spec.parse_path(str(path)).name
            rate = part.preprocessing.sample_rate
            signals.append(Signal(part[index][0].numpy(), file, file=file, sample_rate=rate))
    data = SignalData(signals, model.input_shape[1], torch.zeros(len(signals)), [""])
    drop_labels(data)
    if all(part.groups is not None for part in parts):
        data.groups = [group for part in parts for group in part.groups or ()]
    return data


def _open(spec: Spec, model: Architecture) -> Dataset:
    path, length = _path_of(spec), model.input_shape[1]
    if not path.exists():
        raise CapsxError(f"Cannot read the signals of {path}: No such file or directory.")
    suffix = "" if path.is_dir() else path.suffix.lower()
    width = numbers_in_a_row(path) if suffix in TEXT_SUFFIXES else 0
    options: dict[str, Any] = {"spatial_axes": 1}
    is_archive = suffix in (".npz", ".ts") or (path.is_dir() and tables_per_split(path))
    if "window" in spec.options or not (is_archive or width >= length):
        options["labelled"] = False
        if "length" not in spec.options:
            options["window"] = length
    elif width == length and "label_column" not in spec.options:
        options["labelled"] = False  # every number is a sample
    options = {"split": "test", "task": task_to_read(path, model), **options, **spec.options}
    return for_model(dataset(path, **options), model)


def _path_of(spec: Spec) -> Path:
    return Path(spec.name).expanduser()
