"""MNIST and its relatives, which share the IDX format."""

import gzip
import math
import string
import zlib
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from capsx.core import ArrayDataset, CapsxError
from capsx.plugins.datasets.sources import locate, torchvision_fetcher


def read_idx(path: Path, axes: int) -> Tensor:
    """An IDX file of bytes, gzipped or not, whatever its name says."""
    try:
        content = path.read_bytes()
        if content[:2] == b"\x1f\x8b":
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise CapsxError(f"{path} is truncated or damaged ({error}). Fetch it again.") from error
    start = 4 + 4 * axes
    if content[:4] != bytes([0, 0, 8, axes]) or len(content) < start:
        raise CapsxError(f"{path} is not an IDX file of bytes with {axes} axes. Fetch it again.")
    shape = np.frombuffer(content, ">u4", axes, offset=4).tolist()
    if len(content) - start != math.prod(shape):
        raise CapsxError(
            f"{path} is truncated or damaged: its header promises {math.prod(shape):,} bytes, "
            f"and it holds {len(content) - start:,}. Fetch it again."
        )
    return torch.from_numpy(np.frombuffer(content, np.uint8, offset=start).reshape(shape).copy())


class MNIST(ArrayDataset):
    """Handwritten digits (LeCun, Cortes and Burges).

    Paper: <https://doi.org/10.1109/5.726791>

    Args:
        root: the folder that holds the files; by default capsx's cache.
        split: `train` or `test`.
        download: fetch missing files through torchvision.

    Raises:
        MissingData: the files are not there, and could not be downloaded.
        CapsxError: a file is damaged.
    """

    name = "mnist"
    classes = list(string.digits)
    torchvision_class = "MNIST"
    torchvision_arguments: dict[str, str] = {}
    prefixes = {"train": "train", "test": "t10k"}

    def __init__(
        self,
        root: Path | None = None,
        split: Literal["train", "test"] = "train",
        download: bool = True,
    ) -> None:
        stem = f"{self.prefixes[split]}-images"
        layouts = [f"{self.torchvision_class}/raw", "raw"]
        fetch = torchvision_fetcher(self.torchvision_class, download, **self.torchvision_arguments)
        images_file = locate(self.name, root, _spellings(stem, 3), layouts, fetch)
        labels_file = locate(
            self.name, images_file.parent, _spellings(stem.replace("images", "labels"), 1)
        )
        images, labels = self.correct_layout(
            read_idx(images_file, 3), read_idx(labels_file, 1).long()
        )
        try:
            super().__init__(images[:, None], labels, self.classes)
        except CapsxError as error:
            raise CapsxError(f"{labels_file} does not suit {images_file.name}. {error}") from error

    def correct_layout(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return images, labels


def _spellings(stem: str, axes: int) -> list[str]:
    return [f"{stem}{joint}idx{axes}-ubyte{suffix}" for joint in "-." for suffix in ("", ".gz")]


class FashionMNIST(MNIST):
    """Clothes (Xiao, Rasul and Vollgraf 2017).

    The options and errors are those of `mnist`.

    Paper: <https://arxiv.org/abs/1708.07747>
    """

    name = "fashion-mnist"
    classes = [
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    ]
    torchvision_class = "FashionMNIST"


class EMNISTLetters(MNIST):
    """Handwritten letters, upright, in 26 classes (Cohen, Afshar, Tapson and van Schaik 2017).

    The options and errors are those of `mnist`.

    Paper: <https://arxiv.org/abs/1702.05373>
    """

    name = "emnist-letters"
    classes = list(string.ascii_uppercase)
    torchvision_class = "EMNIST"
    torchvision_arguments = {"split": "letters"}
    prefixes = {"train": "emnist-letters-train", "test": "emnist-letters-test"}

    def correct_layout(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The files hold the images transposed, and count the letters from 1."""
        return images.mT.contiguous(), labels - 1
