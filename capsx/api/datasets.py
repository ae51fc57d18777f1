"""Opening a data set by name or by path."""

import contextlib
import dataclasses
import os
import re
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from capsx import registry
from capsx.core import CapsxError, Dataset
from capsx.core.errors import PluginError, describe, unknown_name
from capsx.core.options import Spec, check_options, in_range, parameters_of
from capsx.core.origins import origin
from capsx.data.own_data import open_path
from capsx.data.pixel_range import PixelRange, as_pixel_range
from capsx.data.sampling import subset
from capsx.data.scaling import on_fitting_scale, on_given_scale
from capsx.data.splits import choose_split
from capsx.data.summary import announce
from capsx.data.views import View

MAX_IMAGE_SIZE = 4096


def dataset(
    name: str | os.PathLike[str],
    root: str | os.PathLike[str] | None = None,
    split: str = "train",
    *,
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
        limit: keep at most this many images, seeded and stratified by class.
        seed: for `limit`.
        image_size: resize to this, as `32`, `(40, 56)` or `"40x56"`.
        pixel_range: the stored values that are black and white, as `(0, 4095)` or `"0..4095"`.
            By default one range that fits all splits, or that of the model that is given the data.
        options: the data set's own, such as `classes` to name those of a `.npz`.

    Returns:
        A data set whose items are a (C, H, W) image in [0, 1] and a class index.

    Raises:
        CapsxError: if the name is unknown, or the files are missing or cannot be read.

    Examples:
        >>> data = dataset("digits", split="test", limit=50, image_size=32)
        >>> len(data), data[0][0].shape
        (50, torch.Size([1, 32, 32]))
    """
    size = None if image_size is None else _as_size(image_size)
    if limit is not None:
        in_range("limit", limit, 1)
    if pixel_range is not None:
        options["pixel_range"] = pixel_range
    root = root or os.environ.get("CAPSX_DATA_ROOT")
    data = _open(name, Path(root).expanduser() if root else None, split, options)
    if len(data) == 0:
        raise CapsxError(f"The {split} split of {data.name} has no images.")
    if size:
        data = View(data, preprocessing=dataclasses.replace(data.preprocessing, size=size))
    data = subset(data, limit, seed)
    announce(data, split)
    return data


def _open(name: Any, root: Path | None, split: str, options: dict[str, Any]) -> Dataset:
    if not isinstance(name, str | os.PathLike) or not str(name):
        raise CapsxError(f"Expected a data set's name or path, got {name!r}.")
    names = [plugin.name for plugin in registry.plugins("dataset")]
    if isinstance(name, str) and Spec.name_in(name) in names:
        spec = Spec.parse(name, **options)
        options, pixel_range = dict(spec.options), None
        if "pixel_range" not in parameters_of(registry.load("dataset", spec.name)):
            pixel_range = as_pixel_range(options.pop("pixel_range", None))
        data = registry.create("dataset", Spec(spec.name, options), root=root, split=split)
        data.name, data.description = str(spec), f"the {origin(type(data))}"
        return _checked(on_given_scale(data, pixel_range) if pixel_range else data)
    spec = Spec.parse_path(str(name), **options)
    text, options = spec.name, dict(spec.options)
    path = Path(text).expanduser()
    if not path.exists() and root and (root / path).exists():
        path = root / path
    if not path.exists():
        raise unknown_name("data set", text, names, "No file or folder has that path either.")
    if path.name in names and any(path.glob("*-ubyte*")):  # a public set's own files
        return _open(path.name, path, split, options)
    pixel_range = as_pixel_range(options.pop("pixel_range", None))
    check_options(open_path, options, text, given=("path", "split"))
    data = open_path(path, split, **options)
    if pixel_range:
        data = on_given_scale(data, pixel_range)
    else:
        data = on_fitting_scale(data, lambda: [] if data.unsplit else _every_split(path, options))
    if len(data.split_sizes) > 1:
        data.split_name = choose_split(data.split_sizes, split, path) or ""
        scale = data.preprocessing.pixel_range
        data.other_splits = {
            other: partial(_other_split, path.absolute(), other, options, scale)
            for other in data.split_sizes
            if other != data.split_name
        }
    return data


def _other_split(
    path: Path, split: str, options: dict[str, Any], pixel_range: PixelRange | None
) -> Dataset:
    with warnings.catch_warnings(action="ignore"):
        data = open_path(path, split, **options)
    return on_given_scale(data, pixel_range) if pixel_range else data


def _every_split(path: Path, options: dict[str, Any]) -> list[Dataset]:
    """Those that are there. A split's faults are reported when it is asked for."""
    found = []
    for split in ("train", "validation", "test"):
        with contextlib.suppress(CapsxError), warnings.catch_warnings(action="ignore"):
            found.append(open_path(path, split, **options))
    return found


def _checked(data: Dataset) -> Dataset:
    """A plugin's first item shows most faults before any work is done."""
    try:
        if len(data) and data.classes and data.batch([0])[0].ndim != 4:
            raise ValueError("an image must be (C, H, W)")
    except CapsxError:
        raise
    except Exception as error:
        raise PluginError(f"Cannot read {data.description}: {describe(error)}") from error
    return data


def _as_size(size: Any) -> tuple[int, int]:
    if isinstance(size, str) and re.fullmatch(r"\d+([x×]\d+)?", size.lower()):
        size = [int(side) for side in re.findall(r"\d+", size)]
    sides = list(size) if isinstance(size, list | tuple) else [size]
    if len(sides) not in (1, 2) or isinstance(size, str):
        raise CapsxError(f"The image size must be like 32 or 40x56 (height x width), got {size!r}.")
    for side in sides:
        in_range("The image size", side, 1, MAX_IMAGE_SIZE)
    return sides[0], sides[-1]
