"""From `wrap`'s `example` and `transform` to the model's inputs and its preprocessing."""

import copy
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from capsx.core import CapsxError, Preprocessing
from capsx.core.preprocessing import unit_floats
from capsx.data.file_values import even_sample
from capsx.data.folders.file_finding import FileFinder
from capsx.data.tensors import as_tensor, one_image, prepared_image
from capsx.data.transforms.measuring import readings_of

#: The most images that are taken from a folder.
EXAMPLES = 64


class Examples(NamedTuple):
    images: Tensor  #: (B, C, H, W) in [0, 1], as the model takes them
    preprocessing: Preprocessing


def prepared_examples(example: Any, transform: Any) -> Iterator[Examples]:
    """Each way to prepare them, the likeliest first. The module decides by running on one."""
    stretches = isinstance(transform, str) and transform == "stretch"
    if not (transform is None or stretches or callable(transform)):
        raise CapsxError(
            "transform= must be a function of one image, such as torchvision's Compose, or "
            f'"stretch", but got {transform!r}.'
        )
    items = list(_each_image(example))
    first = one_image(items[0], "example")
    if not callable(transform):
        plain = Preprocessing(len(first), (first.shape[1], first.shape[2]), stretches=stretches)
        yield Examples(torch.stack([plain(one_image(item, "example")) for item in items]), plain)
        return
    for reading in readings_of(copy.deepcopy(transform), first.cpu()):
        images = [_prepared(item, reading) for item in items]
        yield Examples(torch.stack(images), reading)


def _each_image(example: Any) -> Iterator[Any]:
    if isinstance(example, list | tuple) and example:
        for item in example:
            yield from _each_image(item)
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
