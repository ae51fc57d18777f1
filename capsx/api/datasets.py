"""Opening a data set by name or by path."""

import dataclasses
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capsx.core import CapsxError, Dataset, Task
from capsx.core.options import Spec, in_range
from capsx.data.file_dataset import FileDataset
from capsx.data.labels.tasks import takes_several_labels
from capsx.data.splits.sampling import subset
from capsx.data.summary import announce
from capsx.data.views import View
from capsx.toolkit.datasets import open_name_or_path

MAX_IMAGE_SIZE = 4096


def dataset(
    name: str | os.PathLike[str],
    root: str | os.PathLike[str] | None = None,
    split: str = "train",
    *,
    task: Task | str | None = None,
    labelled: bool = True,
    masks: str | os.PathLike[str] | bool | None = None,
    limit: int | None = None,
    seed: int = 0,
    image_size: int | str | Sequence[int] | None = None,
    pixel_range: str | Sequence[float] | None = None,
    **options: Any,
) -> Dataset:
    """Open a data set.

    Args:
        name: a registered name, or the path of a folder per class, a `.npz` or a CSV.
        root: where a named data set's files are; by default `CAPSX_DATA_ROOT`.
        split: `train` or `test`. Data that has no splits is returned whole.
        task: `multilabel` if an image may have several classes. `ordinal` if the classes are
            grades, in the order of `classes=` or of their names. By default each has one class.
        labelled: False for images that have no labels, such as a folder of scans. Each is then
            scored for its predicted class, and nothing that needs a label is measured.
        masks: a folder of masks, which are matched to the images by name or by number. False
            looks for none. By default they are looked for among the images.
        limit: keep at most this many images, seeded and stratified by class.
        seed: for `limit`.
        image_size: resize to this, as `32`, `(40, 56)` or `"40x56"`; a volume to `"32x48x32"`.
        pixel_range: the stored values that are black and white, as `(0, 4095)` or `"0..4095"`.
            By default the range that fits the training split, or that of the model that is given the data.
        options: the data set's own, such as `classes` to name those of a `.npz`; `window` and
            `sample_rate` for recordings; or `spatial_axes=3` for a `.npz` of volumes.

    Returns:
        A data set whose items are a (C, H, W) image in [0, 1] and a class index, or -1 for none.
        With several labels, an item has a (J,) row of 1, 0 and -1 (unknown) in place of the index.
        Signals are (C, L) and volumes (C, D, H, W), with any finite values.

    Raises:
        CapsxError: if the name is unknown, the files are missing or cannot be read, or it is
            unclear which mask is whose.
    """
    sides = None if image_size is None else _as_sides(image_size)
    if limit is not None:
        in_range("limit", limit, 1)
    if pixel_range is not None:
        options["pixel_range"] = pixel_range
    if task is not None:
        options["task"] = task if isinstance(task, Task) else str(task)
    if labelled is not True:
        options["labelled"] = labelled
    if masks is not None:
        options["masks"] = Path(masks) if isinstance(masks, os.PathLike) else masks
    root = root or os.environ.get("CAPSX_DATA_ROOT")
    data = open_name_or_path(name, Path(root).expanduser() if root else None, split, options)
    if len(data) == 0:
        raise CapsxError(f"The {split} split of {data.name} has no images.")
    if sides:
        size = _size_for(data, sides)
        if isinstance(data, FileDataset):
            data.size_is_fitted = False
        if hasattr(data, "redrawn"):
            data = data.redrawn(size)
        data = View(data, preprocessing=dataclasses.replace(data.preprocessing, size=size))
    data = subset(data, limit, seed)
    announce(data, split)
    return data


def task_to_read(name: str | os.PathLike[str], model: object) -> str | None:
    """The `task=` with which a model reads this name or path: its own, unless the name has one.

    An order is not passed on. A model applies its own, whatever the data calls the classes.
    """
    task = getattr(model, "task", None)
    if not isinstance(task, Task) or "task" in Spec.parse_path(str(name)).options:
        return None
    return task.name if takes_several_labels(task) else None


def _as_sides(size: Any) -> list[int]:
    if isinstance(size, str) and re.fullmatch(r"\d+([x×]\d+){0,2}", size.lower()):
        size = [int(side) for side in re.findall(r"\d+", size)]
    sides = list(size) if isinstance(size, list | tuple) else [size]
    if len(sides) not in (1, 2, 3) or isinstance(size, str):
        raise CapsxError(f"The image size must be like 32 or 40x56 (height x width), got {size!r}.")
    for side in sides:
        in_range("The image size", side, 1, MAX_IMAGE_SIZE)
    return sides


def _size_for(data: Dataset, sides: list[int]) -> tuple[int, ...]:
    num_axes = data.preprocessing.num_axes
    if num_axes == 1:
        raise CapsxError(
            "image_size= is not for signals, which take window=, length= or resample=."
        )
    if len(sides) not in (1, num_axes):
        example = "40x56 (height x width)" if num_axes == 2 else "32x48x32"
        raise CapsxError(f"The image size must be like 32 or {example}, got {sides!r}.")
    size = tuple(sides * (num_axes // len(sides)))
    if math.prod(size) > MAX_IMAGE_SIZE**2:
        raise CapsxError(
            f"A volume is resized to at most {MAX_IMAGE_SIZE**2:,} voxels (256 a side)."
        )
    return size
