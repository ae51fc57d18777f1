"""Images and labels in a NumPy `.npz`."""

import copy
import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from capsx.core.dataset import drop_labels
from capsx.core.errors import CapsxError
from capsx.data.arrays.archive import StoredArray, arrays_in
from capsx.data.arrays.images import fitted, read_images, scaled, values_and_range
from capsx.data.arrays.labels import LEFT_OUT, may_hold_several, numbered, several_labels, texts
from capsx.data.arrays.masked import MaskedArrays
from capsx.data.arrays.signals_and_volumes import read_with_axes, signal_data, volume_data
from capsx.data.class_names import as_class_names
from capsx.data.pixel_range import UNIT, PixelRange, Rescalable, StoredValues, range_note
from capsx.data.signals.options import SignalOptions
from capsx.data.splits.groups import is_blank
from capsx.data.splits.names import choose_split, split_named, split_notes

_ROLES = {
    "images": ("images", "image", "imgs", "x", "data", "signals", "volumes"),
    "labels": ("labels", "label", "y", "targets", "target"),
    "classes": ("classes", "names", "class_names", "label_names", "target_names"),
    "masks": ("masks", "mask"),
    "groups": ("groups", "group"),
    "patients": tuple(
        f"{who}{ending}" for who in ("patient", "subject") for ending in ("", "s", "_id", "_ids")
    ),
}
#: For each split, or for None where there are no splits, its arrays by role.
_Layout = dict[str | None, dict[str, StoredArray]]


class NpzData(MaskedArrays, Rescalable):
    range_is_fitted = True

    def __init__(
        self,
        stored: np.ndarray,
        labels: Tensor,
        classes: Sequence[str],
        values: StoredValues,
        pixel_range: PixelRange | None,
    ) -> None:
        self._stored, self.stored_values = stored, values
        super().__init__(self._scaled(pixel_range), labels, classes)
        self.preprocessing = dataclasses.replace(self.preprocessing, pixel_range=pixel_range)

    def fit(self, indices: Sequence[int]) -> tuple[StoredValues, PixelRange | None]:
        return fitted(self._extremes[list(indices)], "Images")

    @cached_property
    def _extremes(self) -> np.ndarray:
        """(N, 2), each image's lowest and highest value, in the stored type."""
        return np.stack([self._stored.min((1, 2, 3)), self._stored.max((1, 2, 3))], axis=1)

    def with_pixel_range(self, pixel_range: PixelRange | None) -> Self:
        data = copy.copy(self)
        try:
            data.images = self._scaled(pixel_range)
        except MemoryError as error:
            raise CapsxError(f"There is not enough memory to rescale {self.name}.") from error
        data.preprocessing = dataclasses.replace(self.preprocessing, pixel_range=pixel_range)
        return data

    def _scaled(self, pixel_range: PixelRange | None) -> Tensor:
        return scaled(self._stored, pixel_range or self.stored_values.own or UNIT)


def read_npz(
    path: Path,
    split: str,
    default_classes: Sequence[str] = (),
    *,
    classes: Sequence[str] | None = None,
    channels: str | None = None,
    per_split: Mapping[str, Path] | None = None,
    labelled: bool = True,
    spatial_axes: int | None = None,
    signals: SignalOptions | None = None,
) -> MaskedArrays:
    """Reads `images`, `labels` and perhaps `classes`, `masks` and `groups`; or `x_train`...

    Args:
        path: the file.
        split: the split to read.
        default_classes: names for a file that has none.
        classes: those to keep, in their order; or names for labels that are numbers.
        channels: `first` or `last`, for images of many bands.
        per_split: each split's file, if `path` is one of several. They share classes and scale.
        labelled: with False, no labels are read or needed.
        spatial_axes: 1 for signals and 3 for volumes. By default only (N, L) is signals.
        signals: what is said of signals, such as their rate, and of several labels.
    """
    wanted = [] if classes is None else as_class_names(classes)
    try:
        layout = _layout_of_files(per_split) if per_split else _layout(path)
        stored = _class_names(layout, bool(wanted)) or list(default_classes)
        options = dataclasses.replace(signals or SignalOptions(), labelled=labelled)
        return _read(path, layout, split, stored, wanted, channels, spatial_axes, options)
    except CapsxError as error:
        raise CapsxError(f"Cannot use {path}. {error}") from error


def _read(
    path: Path,
    layout: _Layout,
    split: str,
    stored: list[str],
    wanted: list[str],
    channels: str | None,
    spatial_axes: int | None,
    options: SignalOptions,
) -> MaskedArrays:
    labelled = options.labelled
    splits = [part for part, arrays in layout.items() if part and "images" in arrays]
    chosen = choose_split(splits, split, path)
    arrays = layout.get(chosen, {})
    if "images" not in arrays or (labelled and "labels" not in arrays):
        raise CapsxError(
            "It needs arrays named images and labels (or x_train, y_train, x_test, y_test), "
            f"but has {', '.join(array.name for array in arrays_in(path)) or 'none'}."
        )
    num_axes = spatial_axes or (1 if len(arrays["images"].shape) == 2 else 2)
    if num_axes == 1 and not spatial_axes:
        _check_is_no_flattened_image(arrays["images"])
    with arrays["images"].in_memory():
        if num_axes == 2:
            images = read_images(arrays["images"], channels)
        else:
            images = read_with_axes(arrays["images"], num_axes, channels)
        label_notes: list[str] = []
        indices: dict[str | None, Tensor] = {}  # each split's, where an image has one label
        if labelled:
            labels = {
                part: each["labels"].read() for part, each in layout.items() if "labels" in each
            }
        if not labelled:  # these are dropped below
            own, classes = torch.zeros(len(images), dtype=torch.long), [""]
        elif options.multilabel and may_hold_several(labels[chosen]):
            own, classes = several_labels(
                labels, chosen, stored, wanted, options.multilabel, label_notes
            )
        else:
            indices, classes = numbered(labels, chosen, stored, wanted)
            own = indices[chosen]
        count = len(images)
        kept = own != LEFT_OUT if indices else torch.ones(len(own), dtype=torch.bool)
        if len(kept) != count:
            raise CapsxError(f"There are {count} images but {len(kept)} labels.")
        if not kept.any() and wanted:
            raise CapsxError(f"Its {chosen or split} split has no images of those classes.")
        rows: Any = slice(None) if kept.all() else kept.numpy()  # a slice makes no copy
        training = layout["train"]["images"] if "train" in splits and chosen != "train" else None
        data: MaskedArrays
        if num_axes == 1:
            data = signal_data(images[rows], own[rows], classes, options)
        elif num_axes == 3:
            data = volume_data(images[rows], own[rows], classes)
        else:
            values, pixel_range = values_and_range(images, training)
            data = NpzData(images[rows], own[rows], classes, values, pixel_range)
            data.notes = [range_note(values, pixel_range)] if pixel_range else []
        data.classes = classes
        if not labelled:
            drop_labels(data)
        if "masks" in arrays:
            if data.preprocessing.size != images.shape[2:]:
                raise CapsxError("length= and resample= are not for signals that have masks.")
            data.mask_levels = _mask_levels(arrays["masks"], images.shape)[rows]
        groups = arrays.get("groups") or arrays.get("patients")
        if not groups and chosen and "images" not in layout.get(None, {}):
            groups = layout.get(None, {}).get("groups")
            if groups and len(splits) > 1:
                raise CapsxError("Its groups are of no split. Name them train_groups and so on.")
        if groups:
            data.groups = list(compress(_groups(groups, count), kept.tolist()))
    data.unsplit = len(splits) < 2
    sizes = {part: sum(layout[part]["images"].shape[:1]) for part in splits}
    notes = split_notes(splits, split) + label_notes
    if wanted:
        sizes |= {
            part: int((indices[part] != LEFT_OUT).sum()) for part in splits if part in indices
        }
    data.split_sizes = sizes
    if len(data) < count:
        notes.append(f"classes= leaves out {count - len(data):,} images.")
    data.notes = [*notes, *data.notes]
    if splits and "images" in layout.get(None, {}):
        data.notes.append(f"The array {layout[None]['images'].name} is in no split, and not used.")
    return data


def _check_is_no_flattened_image(array: StoredArray) -> None:
    length = array.shape[1]
    may_be_square = any(
        math.isqrt(length // colours) ** 2 * colours == length for colours in (1, 3)
    )
    if "im" in array.name.lower() or (may_be_square and "signals" not in array.name.lower()):
        raise CapsxError(
            f"Images must be (N, H, W), (N, H, W, C) or (N, C, H, W), got {array.shape}. Reshape "
            "them if they are flattened, or say spatial_axes=1 if they are signals."
        )


def _layout(path: Path) -> _Layout:
    layout: _Layout = {}
    for array in arrays_in(path):
        role, split = _meaning(array.name)
        if role is None:
            continue
        rival = layout.setdefault(split, {}).setdefault(role, array)
        if rival is array or role == "patients":
            continue
        # Beside class_names, an array called names is more likely the images' own.
        if role != "classes" or "names" not in (rival.name, array.name):
            raise CapsxError(f"Both {rival.name} and {array.name} could be its {role}. Keep one.")
        layout[split][role] = array if rival.name == "names" else rival
    return layout


def _layout_of_files(per_split: Mapping[str, Path]) -> _Layout:
    layouts = {
        part: _layout(file) for part, file in per_split.items() if file.suffix.lower() == ".npz"
    }
    return {part: {**own.get(None, {}), **own.get(part, {})} for part, own in layouts.items()}


def _meaning(key: str) -> tuple[str | None, str | None]:
    """What an array holds, and for which split: `x_train` gives ("images", "train")."""
    words = re.split(r"[_\s-]+", key.lower())
    split = next(filter(None, map(split_named, words)), None)
    rest = "_".join(word for word in words if not split_named(word))
    role = next((role for role, names in _ROLES.items() if rest in names), None)
    # train_names would be the names of the training images.
    return (None, None) if split and rest == "names" else (role, split)


def _class_names(layout: _Layout, are_given: bool) -> list[str]:
    lists = [texts(arrays["classes"].read()) for arrays in layout.values() if "classes" in arrays]
    if any(names != lists[0] for names in lists):
        if are_given:
            return []
        raise CapsxError(
            "Its splits list different classes, so a label may not mean the same in each. Save "
            "one list in all, or give it with classes=."
        )
    return lists[0] if lists else []


def _groups(stored: StoredArray, count: int) -> list[str]:
    if stored.shape not in ((count,), (count, 1)):
        raise CapsxError(
            f"Its {stored.name} must name a group for each of {count:,} images, but has shape "
            f"{stored.shape}."
        )
    groups = texts(stored.read().ravel())
    if any(map(is_blank, groups)):
        raise CapsxError(f"Its {stored.name} has gaps. Give each image a group.")
    return groups


def _mask_levels(stored: StoredArray, images_shape: tuple[int, ...]) -> np.ndarray:
    expected = (images_shape[0], *images_shape[2:])
    sides = [[side for side in shape if side != 1] for shape in (stored.shape, expected)]
    if sides[0] != sides[1] or stored.dtype.kind not in "biuf":
        raise CapsxError(
            f"Masks must be numbers of shape {expected}, one for each image, got {stored.dtype} "
            f"of shape {stored.shape}."
        )
    return stored.read().reshape(expected)
