"""Checks of data sets."""

import os
from typing import Any

import torch

from capsx import api
from capsx.core import CapsxError, Dataset
from capsx.testing.support import expect, named

_SAMPLE = 50


def check_dataset(
    plugin: str | type, root: str | os.PathLike[str] | None = None, **options: Any
) -> None:
    """Both splits give float images in [0, 1] of one shape, the same each time, with good labels.

    Signals and volumes may have any finite values.

    `plugin` is a registered name or a class, and `options` go to it. `root` holds its files.

    Raises:
        AssertionError: naming the first promise that the plugin breaks.
    """
    with named("dataset", plugin) as name:
        train, test, again = (
            api.dataset(name, root, split, **options) for split in ("train", "test", "test")
        )
    expect(list(train.classes) == list(test.classes), "both splits have the same classes")
    expect(train.task.stored() == test.task.stored(), "both splits have the same task")
    expect(train.preprocessing.shape == test.preprocessing.shape, "both splits have the same shape")
    for data in (train, test):
        names = list(data.classes)
        expect(
            all(isinstance(n, str) for n in names) and len(set(names)) == len(names),
            "classes are distinct strings",
        )
        expect(len(data.labels) == len(data), "labels has one entry per image")
        try:
            data.task.checked_labels(data.labels, len(names))
        except CapsxError as error:
            expect(False, f"each label is a class index, or a row that suits the task ({error})")
        for index in range(0, len(data), max(1, len(data) // _SAMPLE)):
            _check_item(data, index)
    expect(torch.equal(test[0][0], again[0][0]), "the data is the same each time that it is opened")
    few = range(min(len(train), len(test), _SAMPLE))
    expect(
        test.unsplit or not torch.equal(train.batch(few)[0], test.batch(few)[0]),
        "the splits differ, or unsplit is set",
    )


def _check_item(data: Dataset, index: int) -> None:
    image, label = data[index]
    expect(
        torch.is_tensor(image) and image.dtype == torch.float32,
        f"image {index} is a float32 tensor",
    )
    expect(image.shape == data.preprocessing.shape, f"image {index} is {data.preprocessing.shape}")
    if data.preprocessing.num_axes == 2:
        expect(0 <= image.min() <= image.max() <= 1, f"image {index} is in [0, 1]")
    expect(image.isfinite().all(), f"item {index} is finite")
    expect(
        torch.as_tensor(label).tolist() == data.labels[index].tolist(),
        f"label {index} is a class index or a row, as in labels",
    )
    expect(
        torch.equal(data.preprocessing(data.original(index)), image),
        "preprocessing(original(i)) is the image",
    )
    mask = data.original_mask(index)
    expect(
        mask is None or mask.shape == data.original(index).shape[1:],
        "a mask has the original's size",
    )
