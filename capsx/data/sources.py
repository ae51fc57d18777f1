"""A model's inputs, each with where it came from."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from capsx.core.architecture import Architecture
from capsx.core.errors import CapsxError
from capsx.core.preprocessing import Preprocessing
from capsx.core.source import Source
from capsx.data.file_finding import FileFinder, FoundFile
from capsx.data.images import read_all_prepared, read_image
from capsx.data.inputs import as_images
from capsx.data.matching import for_model
from capsx.data.pixel_range import PixelRange, Rescalable
from capsx.data.scaling import on_given_scale
from capsx.data.torch_datasets import as_dataset

#: (B, C, H, W) inputs, and a source for each.
Sourced = tuple[Tensor, list[Source]]


def with_sources(images: Any, model: Architecture, pixel_range: PixelRange | None) -> Sourced:
    """From all that `as_images` takes, and from folders and data sets."""
    if isinstance(images, torch.utils.data.Dataset):
        if pixel_range and not isinstance(images, Rescalable):
            raise CapsxError("For this data set, give pixel_range= to capsx.dataset instead.")
        if pixel_range and isinstance(images, Rescalable):
            images = on_given_scale(images, pixel_range)
        return from_dataset(images, model)

    finder = FileFinder()
    items: list[Any] = []
    for item in images if isinstance(images, list | tuple) else [images]:
        items += finder.find(item) if isinstance(item, str | os.PathLike) else [item]
    if not items:
        raise CapsxError("There are no images: the list is empty.")
    files = [item for item in items if isinstance(item, FoundFile | Image.Image)]
    preprocessing = model.preprocessing
    if pixel_range:
        if len(files) < len(items):
            raise CapsxError("pixel_range= is for image files. Scale an array to [0, 1] yourself.")
        preprocessing = replace(preprocessing, pixel_range=pixel_range)

    read = zip(*_read(files, preprocessing), strict=True)
    parts, sources = [], []
    for item in items:
        if isinstance(item, FoundFile | Image.Image):
            pixels, source = next(read)
            parts.append(pixels[None])
            sources.append(source)
        else:
            parts.append(as_images(item, model))
            sources += [Source()] * len(parts[-1])
    return parts[0] if len(parts) == 1 else torch.cat(parts), sources


def from_files(files: Sequence[FoundFile], preprocessing: Preprocessing) -> Sourced:
    inputs, sources = _read(files, preprocessing)
    return torch.stack(inputs), sources


def from_dataset(given: Any, model: Architecture, indices: Sequence[int] | None = None) -> Sourced:
    """Those images of a data set, or all of them, as the model needs them."""
    data = for_model(as_dataset(given), model)
    indices = range(len(data)) if indices is None else indices
    for index in indices:
        if not 0 <= index < len(data):
            raise CapsxError(
                f"There is no image {index} in {data.name}: its indices run from 0 to "
                f"{len(data) - 1}."
            )
    images, labels = data.batch(indices)
    sources = [
        Source(
            file=data.path(index),
            index=int(data.source_indices[index]),
            label=data.classes[label],
            read=partial(data.original, index),
            read_mask=partial(data.original_mask, index),
            preprocessing=model.preprocessing,
        )
        for index, label in zip(indices, labels.tolist(), strict=True)
    ]
    return as_images(images, model), sources


def _read(
    files: Sequence[FoundFile | Image.Image], preprocessing: Preprocessing
) -> tuple[list[Tensor], list[Source]]:
    given = [file.path if isinstance(file, FoundFile) else file for file in files]
    return read_all_prepared(given, preprocessing), [_source(file, preprocessing) for file in files]


def _source(file: FoundFile | Image.Image, preprocessing: Preprocessing) -> Source:
    read = partial(read_image, pixel_range=preprocessing.pixel_range, warn=False)
    if isinstance(file, Image.Image):
        return Source(read=partial(read, file), preprocessing=preprocessing)
    return Source(
        file=str(file.path),
        read=partial(read, file.absolute),
        read_mask=file.mask,
        preprocessing=preprocessing,
    )
