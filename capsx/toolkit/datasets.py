"""Finding a data set by its name or path, also for a data set that is made from another."""

import contextlib
import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any, get_args

from capsx import registry
from capsx.core.dataset import Dataset, drop_labels
from capsx.core.errors import CapsxError, PluginError, describe, unknown_name
from capsx.core.options import Spec, check_options, parameters_of
from capsx.core.origins import origin
from capsx.core.tasks.naming import task_from
from capsx.data.class_names import as_class_names
from capsx.data.labels.tasks import set_task, takes_grades
from capsx.data.own_data import open_path
from capsx.data.pixel_range import PixelRange, as_pixel_range
from capsx.data.scaling import on_fitting_scale, on_given_scale, on_own_scale, on_trained_scale
from capsx.data.splits.groups import with_group_prefix
from capsx.data.splits.names import choose_split, split_named
from capsx.data.splits.sampling import made_up_split
from capsx.data.splits.splitter import grouped
from capsx.data.views import View


def open_dataset(
    name: str | os.PathLike[str], root: Path | None, split: str, *, divide: bool = False
) -> Dataset:
    """Open a data set, to build another from it.

    Args:
        name: a registered name or a path. Either may have options.
        root: where the files are.
        split: which split to open.
        divide: give `train`, `validation` and `test` whatever splits the data has. Data with none
            is divided 7 to 1 to 2, and a group or a picture's copies stay together. Where only the
            validation split is missing, the training images stand in for it.

    Returns:
        The whole of that split.

    Raises:
        CapsxError: the name or an option is unknown, or the files are missing.
    """
    if not divide:
        return open_name_or_path(name, root, split, {})
    data = open_name_or_path(name, root, "train" if split == "validation" else split, {})
    if data.unsplit:
        whole = grouped(data)
        rescaled = on_trained_scale(data, on_own_scale(made_up_split(whole, "train")))
        part = View(rescaled, made_up_split(whole, split).indices)
        part.unsplit = False
        part.notes = [
            f"There are no splits, so the {len(data):,} images are divided, with no picture in two "
            "parts."
        ]
        return part
    if split != "validation":
        return data
    # Without a test split, the validation images stand in for that, and so are not free.
    if {"validation", "test"} <= set(data.split_sizes):
        return open_name_or_path(name, root, split, {})
    data.notes = [*data.notes, "The training images stand in for a validation split."]
    return data


def open_name_or_path(name: Any, root: Path | None, split: str, options: dict[str, Any]) -> Dataset:
    """A whole split, at its own size. A path that is not found is looked for under `root`."""
    if not isinstance(name, str | os.PathLike) or not str(name):
        raise CapsxError(f"Expected a data set's name or path, got {name!r}.")
    if isinstance(name, str) and Spec.name_in(name) in _registered_names():
        spec, open_spec = Spec.parse(name, **options), _open_registered
    else:
        spec, open_spec = Spec.parse_path(str(name), **options), _open_own
    options = dict(spec.options)
    prefix = options.pop("group_prefix", None)
    data = open_spec(Spec(spec.name, options), root, split)
    return data if prefix is None else with_group_prefix(data, prefix)


def _registered_names() -> list[str]:
    return [plugin.name for plugin in registry.plugins("dataset")]


def _open_own(spec: Spec, root: Path | None, split: str) -> Dataset:
    text, options, names = spec.name, dict(spec.options), _registered_names()
    path = Path(text).expanduser()
    if not path.exists() and root and (root / path).exists():
        path = root / path
    if not path.exists():
        raise unknown_name("data set", text, names, "No file or folder has that path either.")
    if path.name in names and any(path.glob("*-ubyte*")):  # a public set's own files
        return open_name_or_path(path.name, path, split, options)
    pixel_range = as_pixel_range(options.pop("pixel_range", None))
    check_options(open_path, options, text, given=("path", "split"))
    data = open_path(path, split, **options)
    if pixel_range:
        data = on_given_scale(data, pixel_range)
    else:
        data = on_fitting_scale(data, partial(_training_split, data, path, split, options))
    if len(data.split_sizes) > 1:
        data.split_name = choose_split(data.split_sizes, split, path) or ""
        scale = data.preprocessing.pixel_range
        data.other_splits = {
            other: partial(_other_split, path.absolute(), other, options, scale)
            for other in data.split_sizes
            if other != data.split_name
        }
    return data


def _open_registered(spec: Spec, root: Path | None, split: str) -> Dataset:
    options, pixel_range = dict(spec.options), None
    parameters = parameters_of(registry.load("dataset", spec.name))
    if "pixel_range" not in parameters:
        pixel_range = as_pixel_range(options.pop("pixel_range", None))
    labelled = "labelled" in parameters or options.pop("labelled", True)
    if not isinstance(labelled, bool):
        raise CapsxError(f"labelled= must be true or false, got {labelled!r}.")
    task = None if "task" in parameters else options.pop("task", None)
    order = None
    if takes_grades(task) and "classes" in options and "classes" not in parameters:
        order = as_class_names(options.pop("classes"))
    data = registry.create("dataset", Spec(spec.name, options), root=root, split=split)
    if task is not None and not order and task_from(task).stored() == data.task.stored():
        # It is the same data set as without the option, so it has the same name.
        task, spec = None, Spec(spec.name, {k: v for k, v in spec.options.items() if k != "task"})
    data.name, data.description = str(spec), f"the {origin(type(data))}"
    data = _checked(on_given_scale(data, pixel_range) if pixel_range else data)
    if not labelled:
        data = View(data)
        drop_labels(data)
    elif task is not None:
        data = View(data)
        set_task(data, task, order)
    if not data.unsplit:
        data.split_name = data.split_name or split_named(split) or split
    if not data.unsplit and not data.other_splits:
        # Those on which models are scored. A training split is large, and may not be at hand.
        declared = get_args(parameters["split"].annotation) if "split" in parameters else ()
        held_out = ["validation", "test"] if "validation" in declared else ["test"]
        data.other_splits = {
            other: partial(_other_registered_split, spec, root and root.absolute(), other)
            for other in held_out
            if other != split_named(split)
        }
    return data


def _other_registered_split(spec: Spec, root: Path | None, split: str) -> Dataset:
    with warnings.catch_warnings(action="ignore"):
        return _open_registered(spec, root, split)


def _other_split(
    path: Path, split: str, options: dict[str, Any], pixel_range: PixelRange | None
) -> Dataset:
    with warnings.catch_warnings(action="ignore"):
        data = open_path(path, split, **options)
    return on_given_scale(data, pixel_range) if pixel_range else data


def _training_split(data: Dataset, path: Path, split: str, options: dict[str, Any]) -> Dataset:
    """`data` itself if there is no other. A split's faults are reported when it is asked for."""
    if not data.unsplit and split_named(split) != "train":
        with contextlib.suppress(CapsxError), warnings.catch_warnings(action="ignore"):
            return open_path(path, "train", **options)
    return data


def _checked(data: Dataset) -> Dataset:
    """A plugin's first item shows most faults before any work is done."""
    try:
        if len(data) and data.classes and data.batch([0])[0].ndim not in (3, 4, 5):
            raise ValueError("an image must be (C, H, W), a signal (C, L), a volume (C, D, H, W)")
    except CapsxError:
        raise
    except Exception as error:
        raise PluginError(f"Cannot read {data.description}: {describe(error)}") from error
    return data
