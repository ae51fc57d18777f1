"""Images and labels in a NumPy `.npz`."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from capsx.core.dataset import ArrayDataset
from capsx.core.errors import CapsxError
from capsx.core.preprocessing import unit_floats
from capsx.data.image_dataset import ordered_classes
from capsx.data.inputs import as_tensor
from capsx.data.splits import choose_split, split_named

MAX_CLASSES = 10_000
_ROLES = {
    "images": ("images", "image", "imgs", "x", "data"),
    "labels": ("labels", "label", "y", "targets", "target"),
    "classes": ("classes", "names"),
    "masks": ("masks", "mask"),
}


class NpzData(ArrayDataset):
    masks: Tensor | None = None

    def mask(self, index: int) -> Tensor | None:
        return None if self.masks is None else self.masks[index]


def read_npz(path: Path, split: str, default_classes: Sequence[str] = ()) -> NpzData:
    """Reads `images`, `labels` and perhaps `classes` and `masks`; or `x_train`, `test_labels`..."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            keys = {_meaning(key): key for key in archive.files}
            splits = {part for role, part in keys if role == "images" and part}
            chosen = choose_split(splits, split, path)
            if not {("images", chosen), ("labels", chosen)} <= set(keys):
                raise CapsxError(
                    "It needs arrays named images and labels (or x_train, y_train, x_test, y_test), "
                    f"but has {', '.join(archive.files) or 'none'}."
                )
            images = _channels_first(archive[keys["images", chosen]])
            labels = {part: _flat(archive[keys[r, part]]) for r, part in keys if r == "labels"}
            named = _text(archive[keys["classes", None]]) if ("classes", None) in keys else None
            data = NpzData(images, *_numbered(labels, chosen, named or list(default_classes)))
            if ("masks", chosen) in keys:
                data.masks = _masks(archive[keys["masks", chosen]], images)
    except CapsxError as error:
        raise CapsxError(f"Cannot use {path}. {error}") from error
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is damaged or is no .npz"
        if "Object arrays" in str(error):
            cause = "it holds Python objects; save numbers and text"
        raise CapsxError(f"Cannot read {path}: {cause}.") from error
    data.unsplit = len(splits) < 2
    return data


def _meaning(key: str) -> tuple[str | None, str | None]:
    """What an array holds, and for which split: `x_train` gives ("images", "train")."""
    words = re.split(r"[_\s-]+", key.lower())
    split = next(filter(None, map(split_named, words)), None)
    rest = [word for word in words if not split_named(word)]
    if rest in (["class", "names"], ["label", "names"], ["target", "names"]):
        return "classes", None
    return next((role for role, names in _ROLES.items() if "_".join(rest) in names), None), split


def _channels_first(array: np.ndarray) -> Tensor:
    if array.dtype == np.uint16 and array.size and array.max() > 255:
        array = array / np.float32(65535)
    elif array.dtype.kind in "iu" and array.size and 0 <= array.min() <= array.max() <= 255:
        array = array.astype(np.uint8, copy=False)
    images = as_tensor(array, "Images")
    if images.ndim == 3:
        images = images[:, None]
    elif images.ndim == 4 and images.shape[3] < images.shape[1]:
        images = rearrange(images, "n h w c -> n c h w").contiguous()
    if images.ndim != 4 or images.numel() == 0:
        raise CapsxError(
            f"Images must be (N, H, W), (N, H, W, C) or (N, C, H, W), got {array.shape}."
        )
    return images if images.dtype == torch.uint8 else unit_floats(images, "Images")


def _flat(labels: np.ndarray) -> np.ndarray:
    """(N,) from (N,), (N, 1) or one-hot rows."""
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf":
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise CapsxError(f"Labels of shape {labels.shape} must be one-hot: one class an image.")
        return labels.argmax(axis=1)
    return labels.reshape(-1)


def _text(array: np.ndarray) -> list[str]:
    return [v.decode() if isinstance(v, bytes) else str(v) for v in array.reshape(-1).tolist()]


def _numbered(
    labels: dict[str | None, np.ndarray], split: str | None, classes: list[str]
) -> tuple[Tensor, list[str]]:
    """One split's labels as indices, with classes that all splits share."""
    every = np.concatenate(list(labels.values()))
    if every.dtype.kind in "US":
        classes = classes or ordered_classes(_text(every))
        numbers = {name: index for index, name in enumerate(classes)}
        strangers = set(_text(every)) - set(numbers)
        if strangers:
            raise CapsxError(f"The label {min(strangers)!r} is not among its classes.")
        return torch.tensor([numbers[name] for name in _text(labels[split])]), classes
    every = every.astype(np.float64)
    if not ((every >= 0) & (every < MAX_CLASSES) & (every == every.round())).all():
        raise CapsxError(f"Labels must be text, or whole numbers from 0 to {MAX_CLASSES - 1}.")
    classes = classes or [str(index) for index in range(int(every.max()) + 1)]
    return torch.from_numpy(labels[split].astype(np.int64)), classes


def _masks(array: np.ndarray, images: Tensor) -> Tensor:
    expected = (len(images), *images.shape[2:])
    if array.squeeze().shape != tuple(side for side in expected if side != 1):
        raise CapsxError(f"Masks must be {expected}, one for each image, got {array.shape}.")
    return torch.from_numpy(array != 0).reshape(expected)
