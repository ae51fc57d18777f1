"""The one input of every verb: whatever holds images, read only as they are needed."""

import itertools
import numbers
import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader

from capsx.api.datasets import dataset, task_to_read
from capsx.api.passes import take_rows
from capsx.api.signal_files import open_signal_files
from capsx.core import Architecture, CapsxError, Dataset, Preprocessing, input_noun
from capsx.core.preprocessing import input_floats
from capsx.core.source import Source
from capsx.data.arrays.images import channels_first, read_in_range, values_and_range
from capsx.data.arrays.labels import are_marks
from capsx.data.arrays.reading import NpzData
from capsx.data.folders.file_finding import FileFinder, FoundFile
from capsx.data.formats.stored import StoredImage
from capsx.data.images import Readable, read_all_prepared, read_image
from capsx.data.loaders import CollatedItems, items_of_loader
from capsx.data.matching import for_model
from capsx.data.own_data import is_data_file
from capsx.data.pixel_range import PixelRange, Rescalable, as_pixel_range
from capsx.data.scaling import check_unlabelled, on_given_scale
from capsx.data.tensors import as_stack, as_tensor, one_image, prepared_image, without_second_crop
from capsx.data.torch_datasets import TorchDataset, is_map_style
from capsx.data.volumes.dataset import check_takes_scaled_scans
from capsx.data.volumes.found_scans import as_scans
from capsx.data.volumes.scans import read_volume, scan_extent

_Image = Tensor | np.ndarray | Image.Image | str | os.PathLike[str]
#: A batch or one image as a tensor or an array; a Pillow image; a file; a folder; a list of
#: those; a data set; or a DataLoader.
Images = _Image | Sequence[_Image] | torch.utils.data.Dataset[Any] | DataLoader[Any]


class Inputs(ABC):
    """A model's inputs. `inputs[indices]` reads them as (B, C, *S) floats."""

    #: The data set, with the model's class numbers, if the images are one. It may have no labels.
    data: Dataset | None = None
    #: Where the images are, and so where results go.
    device = torch.device("cpu")

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, indices: list[int]) -> Tensor: ...

    def source(self, index: int) -> Source:
        """Where an image came from."""
        return Source()

    def sources(self) -> list[Source]:
        return [self.source(index) for index in range(len(self))]

    def read_all(self) -> Tensor:
        return self[list(range(len(self)))]


def as_inputs(
    given: Any,
    model: Architecture,
    pixel_range: str | Sequence[float] | None = None,
    finder: FileFinder | None = None,
) -> Inputs:
    """Any `Images`, as this model needs them. `finder` says which files a folder gives."""
    if isinstance(given, Inputs):
        return given
    scale = as_pixel_range(pixel_range)
    if isinstance(given, DataLoader):
        given = items_of_loader(given)
    if model.num_axes == 1 and (paths := _paths_in(given)):
        given = open_signal_files(paths, model)
    if isinstance(given, str | os.PathLike) and is_data_file(Path(given)):
        axes = {"spatial_axes": 3} if model.num_axes == 3 else {}
        task = task_to_read(given, model)
        given = dataset(given, split="test", task=task, pixel_range=scale, **axes)  # type: ignore[arg-type]
    if _are_labelled_arrays(given, model):
        given = _labelled_arrays(given, model)
    if _has_labels(given):
        is_pair = _is_images_and_labels(given)
        data = _array_dataset(given[0], given[1], scale) if is_pair else as_dataset(given)
        if scale and not isinstance(data, Rescalable):
            raise CapsxError("For this data set, give pixel_range= to capsx.dataset instead.")
        return _DatasetInputs(on_given_scale(data, scale) if scale else data, model)
    if _is_other_collection(given):
        return _UnlabelledItems(given, model, scale)
    items = list(_flattened(given, finder or FileFinder()))
    if model.num_axes == 3 and all(isinstance(item, FoundFile) for item in items):
        return _ScanInputs(items, model, scale)
    return _ListedInputs(items, model, scale)


def as_dataset(given: Any, split: str = "train", model: Architecture | None = None) -> Dataset:
    """Labelled images in any form. A name or a path is opened at `split`.

    Only the `model` can tell that arrays are signals or volumes. A path gets its task.
    """
    if isinstance(given, str | os.PathLike):
        return dataset(given, split=split, task=task_to_read(given, model))
    if isinstance(given, DataLoader):
        given = items_of_loader(given)
    if model is not None and _are_labelled_arrays(given, model):
        return _labelled_arrays(given, model)
    if _is_images_and_labels(given):
        return _array_dataset(*given)
    if is_map_style(given) and len(given) == 0:
        raise CapsxError("The data set has no images.")
    if not _has_labels(given):
        raise CapsxError(
            f"Expected labelled images, but this {type(given).__name__} has no labels. Give a data "
            "set or a DataLoader of (image, label) items, a pair (images, labels), or the path of "
            "a folder with a subfolder for each class."
        )
    data = given if isinstance(given, Dataset) else TorchDataset(given)
    if isinstance(given, CollatedItems):
        data.groups = given.groups
    return data


class _DatasetInputs(Inputs):
    data: Dataset

    def __init__(self, data: Dataset, model: Architecture) -> None:
        self.data, self._input_shape = for_model(data, model), model.input_shape
        self._groups = self.data.groups

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, indices: list[int]) -> Tensor:
        return as_stack(self.data.batch(indices)[0], self._input_shape)

    def source(self, index: int) -> Source:
        data = self.data
        return Source(
            file=data.path(index),
            index=int(data.source_indices[index]),
            label=data.label_name(index),
            read=partial(data.original, index),
            read_mask=partial(data.original_mask, index),
            preprocessing=data.preprocessing,
            group=None if self._groups is None else self._groups[index],
            extent=scan_extent(data.path(index)) if len(self._input_shape) == 4 else None,
        )


class _ListedInputs(Inputs):
    """Files and Pillow images, which get the model's preprocessing, and tensors and arrays."""

    def __init__(self, items: list[Any], model: Architecture, scale: PixelRange | None) -> None:
        self._items = [
            item if _is_decoded_later(item) else as_stack(item, model.input_shape) for item in items
        ]
        self._preprocessing, self._checks_scale = model.preprocessing, scale is None
        self._num_axes = model.num_axes
        arrays = [item for item in self._items if not _is_decoded_later(item)]
        if self._num_axes != 2:
            _check_are_arrays(self._items, model, scale)
        elif scale:
            if any(map(_is_scaled_already, arrays)):
                raise CapsxError(
                    "pixel_range= is for image files and for arrays of stored values. These "
                    "floats are from 0 to 1 already."
                )
            self._preprocessing = replace(model.preprocessing, pixel_range=scale)
        else:
            check_unlabelled(list(_stored_images(self._items)), model)
        sizes = (1 if _is_decoded_later(item) else len(item) for item in self._items)
        self._starts = [0, *itertools.accumulate(sizes)]
        if isinstance(self._items[0], Tensor):
            self.device = self._items[0].device

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, indices: list[int]) -> Tensor:
        runs = [
            (number, list(run)) for number, run in itertools.groupby(indices, self._item_number)
        ]
        items = [self._items[number] for number, _ in runs]
        files = [_readable(item) for item in items if _is_decoded_later(item)]
        decoded, parts = iter(read_all_prepared(files, self._preprocessing, self._checks_scale)), []
        for item, (number, run) in zip(items, runs, strict=True):
            if _is_decoded_later(item):
                parts += [next(decoded)[None]] * len(run)
            else:
                rows = take_rows(item, [index - self._starts[number] for index in run])
                parts.append(self._scaled(rows))
        return torch.cat([part.to(self.device) for part in parts]) if parts[1:] else parts[0]

    def _scaled(self, rows: Any) -> Tensor:
        if self._num_axes != 2 or (self._checks_scale and not _is_deep(rows)):
            what = f"{input_noun(self._num_axes).capitalize()}s"
            return input_floats(as_tensor(rows, what), self._num_axes, what)
        pixel_range = getattr(self._preprocessing, "pixel_range", None)
        return read_in_range(_as_array(rows), pixel_range, self._checks_scale).to(self.device)

    def _item_number(self, index: int) -> int:
        return bisect_right(self._starts, index) - 1

    def source(self, index: int) -> Source:
        item, preprocessing = self._items[self._item_number(index)], self._preprocessing
        if not _is_decoded_later(item):
            return Source()
        read = partial(
            read_image,
            pixel_range=preprocessing.pixel_range,
            warn=False,
            window=preprocessing.window,
        )
        if isinstance(item, Image.Image):
            return Source(read=partial(read, item), preprocessing=preprocessing)
        return Source(
            file=str(item.path),
            read=partial(read, item.absolute),
            read_mask=item.mask,
            preprocessing=preprocessing,
        )


class _ScanInputs(Inputs):
    """NIfTI files and DICOM series, which get the model's size and its range, if it has one."""

    def __init__(
        self, files: list[FoundFile], model: Architecture, scale: PixelRange | None
    ) -> None:
        check_takes_scaled_scans(model)
        self._scans = as_scans(files)
        own = model.preprocessing
        self._preprocessing = replace(own, pixel_range=scale) if scale else own

    def __len__(self) -> int:
        return len(self._scans)

    def __getitem__(self, indices: list[int]) -> Tensor:
        return torch.stack([self._preprocessing(self._original(index)) for index in indices])

    def _original(self, index: int) -> Tensor:
        return read_volume(self._scans[index].absolute, self._preprocessing.pixel_range)

    def source(self, index: int) -> Source:
        scan = self._scans[index]
        return Source(
            file=str(scan.path),
            read=partial(self._original, index),
            read_mask=scan.mask,
            preprocessing=self._preprocessing,
            extent=scan_extent(str(scan.absolute)),
        )


class _UnlabelledItems(Inputs):
    """A torch data set whose items are images alone."""

    def __init__(self, items: Any, model: Architecture, scale: PixelRange | None) -> None:
        if scale:
            raise CapsxError(
                "pixel_range= is for image files. Scale this data set's images yourself."
            )
        if len(items) == 0:
            raise CapsxError("The data set has no images.")
        self._items, self._num_axes = items, model.num_axes
        images = map(self._image, range(len(items)))
        self._preprocessing = without_second_crop(model.preprocessing, images)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, indices: list[int]) -> Tensor:
        return torch.stack([self._prepared(index) for index in indices])

    def _prepared(self, index: int) -> Tensor:
        return prepared_image(self._image(index), self._preprocessing, self._name(index))

    def _name(self, index: int) -> str:
        return f"Image {index} of {type(self._items).__name__}"

    def _image(self, index: int) -> Any:
        item = self._items[index]
        return item[0] if isinstance(item, list | tuple) and len(item) == 1 else item

    def _original(self, index: int) -> Tensor:
        return one_image(self._image(index), self._name(index), self._num_axes).cpu()

    def source(self, index: int) -> Source:
        read = partial(self._original, index)
        return Source(index=index, read=read, preprocessing=self._preprocessing)


def _paths_in(given: Any) -> list[str | os.PathLike[str]]:
    """None of them, unless it is a path or a list of nothing else."""
    items = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(item, str | os.PathLike | FoundFile) for item in items):
        return []
    return [item.path if isinstance(item, FoundFile) else item for item in items]


def _flattened(given: Any, finder: FileFinder) -> Iterator[Any]:
    """Each path as the files that it names, and each list as its items."""
    if isinstance(given, list | tuple):
        if not given:
            raise CapsxError("There are no images: the list is empty.")
        for item in given:
            yield from _flattened(item, finder)
    elif isinstance(given, str | os.PathLike):
        yield from finder.find(given)
    else:
        yield given


def _check_are_arrays(items: list[Any], model: Architecture, scale: PixelRange | None) -> None:
    noun = input_noun(model.num_axes)
    if any(map(_is_decoded_later, items)):
        raise CapsxError(
            f"The model takes {noun}s, but got an image, or files and arrays in one list."
        )
    if scale:
        raise CapsxError(f"pixel_range= is for images. An array of {noun}s is taken as it is.")


def _is_decoded_later(item: Any) -> bool:
    return isinstance(item, FoundFile | Image.Image)


def _readable(item: FoundFile | Image.Image) -> Path | Image.Image:
    return item.path if isinstance(item, FoundFile) else item


def _stored_images(items: list[Any]) -> Iterator[Readable]:
    """Those that the model's range will scale. An array's extremes stand for it."""
    for item in items:
        if _is_decoded_later(item):
            yield _readable(item)
        elif _is_deep(item):
            values = _as_array(item)
            yield StoredImage(np.array([[[values.min()], [values.max()]]]), None)


def _as_array(images: Tensor | np.ndarray) -> np.ndarray:
    return images.detach().cpu().numpy() if isinstance(images, Tensor) else images


def _is_deep(images: Tensor | np.ndarray) -> bool:
    """Whether they are integers of more than 8 bits, whose type does not say what is white."""
    if isinstance(images, Tensor):
        return not images.is_floating_point() and images.element_size() > 1
    return images.dtype.kind in "iu" and images.itemsize > 1


def _is_scaled_already(images: Tensor | np.ndarray) -> bool:
    is_float = (
        images.is_floating_point() if isinstance(images, Tensor) else images.dtype.kind == "f"
    )
    return is_float and bool(images.min() >= 0 and images.max() <= 1)


def _is_other_collection(given: Any) -> bool:
    return is_map_style(given) and not isinstance(given, list | tuple)


def _has_labels(given: Any) -> bool:
    if isinstance(given, Dataset) or _is_images_and_labels(given):
        return True
    if not is_map_style(given) or len(given) == 0:
        return False
    first = given[0]
    if not isinstance(first, list | tuple) or len(first) < 2:
        return False
    # In a plain list, a pair may also be two images.
    is_label = isinstance(first[1], numbers.Number) or getattr(first[1], "ndim", None) in (0, 1)
    return is_label or _is_other_collection(given)


def _is_images_and_labels(given: Any) -> bool:
    """Whether it is a pair, as `Dataset.batch` returns one."""
    if not isinstance(given, list | tuple) or len(given) != 2:
        return False
    images, labels = given
    if getattr(images, "ndim", None) not in (3, 4, 5):
        return False
    is_list = isinstance(labels, list) and all(isinstance(x, numbers.Number) for x in labels)
    return is_list or getattr(labels, "ndim", 0) == 1 or _are_rows_of_labels(labels, images)


def _are_rows_of_labels(labels: Any, images: Any) -> bool:
    """Whether they are a row of marks for each image, and so not one more image."""
    if isinstance(labels, list):
        is_table = all(isinstance(row, list) for row in labels)
        return is_table and all(isinstance(x, numbers.Number) for row in labels for x in row)
    if getattr(labels, "ndim", 0) != 2 or len(labels) != len(images) or labels.shape[1] < 2:
        return False
    values = _as_array(labels).astype(float)
    return are_marks(values) and tuple(labels.shape) != tuple(images.shape[-2:])


class _ItemsOfModelShape(TorchDataset):
    """A torch data set of signals or volumes that are the model's inputs as they stand."""

    def __init__(self, source: Any, preprocessing: Preprocessing) -> None:
        super().__init__(source)
        self.preprocessing = preprocessing

    def original(self, index: int) -> Tensor:
        return self.prepared(index, self.preprocessing)


def _are_labelled_arrays(given: Any, model: Architecture) -> bool:
    return model.num_axes != 2 and _has_labels(given) and not isinstance(given, Dataset)


def _labelled_arrays(given: Any, model: Architecture) -> Dataset:
    """Signals or volumes with labels, whose number of axes only the model can tell."""
    if _is_images_and_labels(given):
        values, labels = as_stack(given[0], model.input_shape), given[1]
        if len(values) != len(labels):
            noun = input_noun(model.num_axes)
            raise CapsxError(f"There are {len(values)} {noun}s but {len(labels)} labels.")
        given = _with_labels(values, labels)
    data = _ItemsOfModelShape(given, model.preprocessing)
    if isinstance(given, CollatedItems):
        data.groups = given.groups
    return data


def _with_labels(values: Any, labels: Any) -> torch.utils.data.Dataset[Any]:
    classes: Any = labels if isinstance(labels, list) else as_tensor(labels, "Labels").tolist()
    return torch.utils.data.StackDataset(values, classes)


def _array_dataset(images: Any, labels: Any, scale: PixelRange | None = None) -> Dataset:
    """The images are not copied, since they may be mapped from a file that no memory holds."""
    if len(images) != len(labels):
        raise CapsxError(f"There are {len(images)} images but {len(labels)} labels.")
    data = as_dataset(_with_labels(images, labels))
    if _is_deep(images) or (scale and not _is_scaled_already(images)):  # read as a .npz is
        stored = channels_first(_as_array(images))
        data = NpzData(stored, data.labels, data.classes, *values_and_range(stored, None))
    data.name = "arrays"
    return data
