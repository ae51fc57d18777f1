"""From `wrap`'s `example` and `transform` to the model's inputs and its preprocessing."""

import copy
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from capsx.adapt.run.caller import Channels
from capsx.core import CapsxError, Preprocessing, input_noun
from capsx.core.preprocessing import input_floats, unit_floats
from capsx.data.file_values import even_sample
from capsx.data.folders.file_finding import FileFinder
from capsx.data.tensors import as_tensor, one_image, prepared_image
from capsx.data.transforms.measuring import readings_of

#: The most images that are taken from a folder.
EXAMPLES = 64


class Examples(NamedTuple):
    images: Tensor  #: (B, C, *S), as the model takes them
    preprocessing: Preprocessing
    channels: Channels = "first"  #: where the module is given them
    #: Why the values cannot be used, should the module take this shape. `images` are then blank.
    fault: CapsxError | None = None


def prepared_examples(example: Any, transform: Any, num_axes: int | None) -> Iterator[Examples]:
    """Each way to prepare them, the likeliest first. The module decides by running on one."""
    values = _stacked(example)
    if values is None or transform is not None or num_axes == 2:
        if num_axes not in (None, 2):
            raise CapsxError(
                f"For {input_noun(num_axes)}s, example= must be a tensor, an array or a list of "
                "those of one shape, and transform= must be left out."
            )
        yield from _as_images(example, transform)
        return
    is_list = isinstance(example, list | tuple)
    ways = [] if num_axes else list(_as_unchecked_images(example, values, is_list))
    yield from ways
    for count in [num_axes] if num_axes else [1, 3]:
        for way in _as_signals_or_volumes(values, count, is_list):
            ways.append(way)
            yield way
    if not ways:
        raise CapsxError(
            "example= must be (B, C, L) signals, (B, C, H, W) images or (B, C, D, H, W) volumes, "
            f"but has the shape {tuple(values.shape)}"
            + (f", which holds no {input_noun(num_axes)}s." if num_axes else ".")
        )


def _stacked(example: Any) -> Tensor | None:
    """The example as one tensor, unless it has files or inputs of unequal shapes, or is empty."""
    is_list = isinstance(example, list | tuple)
    items = example if is_list else [example]
    if not all(isinstance(item, Tensor | np.ndarray) for item in items):
        return None
    tensors = [as_tensor(item, "example").cpu() for item in items]
    if len({(tensor.shape, tensor.dtype) for tensor in tensors}) != 1 or not tensors[0].numel():
        return None
    return torch.stack(tensors) if is_list else tensors[0]


def _as_unchecked_images(example: Any, values: Tensor, is_list: bool) -> Iterator[Examples]:
    """Values outside [0, 1] are a fault only if the module turns out to take images."""
    if values.ndim - is_list not in (2, 3, 4):
        return
    blank = torch.zeros(values.shape)
    forms = [(example, list(blank) if is_list else blank)]
    if values.ndim == 3 and not is_list and len(values) not in (1, 3):  # a batch of grey ones
        forms.append((values[:, None], blank[:, None]))
    for given, stand_in in forms:
        try:
            (way,) = _as_images(given, None)
        except CapsxError as error:
            (way,) = _as_images(stand_in, None)
            way = way._replace(fault=error)
        yield way


def _as_signals_or_volumes(values: Tensor, num_axes: int, is_list: bool) -> Iterator[Examples]:
    """A batch may lack its axis of channels, or have it last. One input may lack the batch's."""
    spare = values.ndim - num_axes
    batches = []
    if spare == 2:
        batches = [values, values.movedim(-1, 1)]
    elif spare == 1:
        batches = [values[:, None]] if is_list else [values[:, None], values[None]]
    elif spare == 0 and not is_list:
        batches = [values[None, None]]
    for batch in batches:
        inputs, fault = torch.zeros(batch.shape), None
        try:
            inputs = input_floats(batch, num_axes, "The values of example=").contiguous()
        except CapsxError as error:
            fault = error
        channels, *size = batch.shape[1:]
        places: list[Channels] = ["first", "last", "absent"] if channels == 1 else ["first", "last"]
        for place in places:
            yield Examples(inputs, Preprocessing(channels, tuple(size)), place, fault)


def _as_images(example: Any, transform: Any) -> Iterator[Examples]:
    stretches = isinstance(transform, str) and transform == "stretch"
    if not (transform is None or stretches or callable(transform)):
        raise CapsxError(
            "transform= must be a function of one image, such as torchvision's Compose, or "
            f'"stretch", but got {transform!r}.'
        )
    items = list(each_image(example))
    first = one_image(items[0], "example")
    if not callable(transform):
        plain = Preprocessing(len(first), (first.shape[1], first.shape[2]), stretches=stretches)
        yield Examples(torch.stack([plain(one_image(item, "example")) for item in items]), plain)
        return
    for reading in readings_of(copy.deepcopy(transform), first.cpu()):
        images = [_prepared(item, reading) for item in items]
        yield Examples(torch.stack(images), reading)


def each_image(example: Any) -> Iterator[Any]:
    if isinstance(example, list | tuple) and example:
        for item in example:
            yield from each_image(item)
    elif isinstance(example, str | os.PathLike):
        yield from (file.path for file in even_sample(FileFinder().find(example), EXAMPLES))
    elif getattr(example, "ndim", 0) == 4 and len(example):
        yield from unit_floats(as_tensor(example, "example"), "example")
    else:
        yield example


def _prepared(item: Any, preprocessing: Preprocessing) -> Tensor:
    """A tensor or an array of the input's shape is an input already."""
    if not isinstance(item, os.PathLike | Image.Image):
        item = one_image(item, "example").cpu()
        if item.shape == preprocessing.shape:
            return item
    return prepared_image(item, preprocessing, "example")
