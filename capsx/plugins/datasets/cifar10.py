"""CIFAR-10."""

from pathlib import Path
from typing import Literal

import torch
from einops import rearrange

from capsx.core import ArrayDataset, CapsxError
from capsx.plugins.datasets.sources import locate, torchvision_fetcher
from capsx.toolkit import read_npz

_CLASSES = [
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
]
_BATCHES = "cifar-10-batches-py"


class CIFAR10(ArrayDataset):
    """Small photographs in ten classes (Krizhevsky 2009).

    Source: <https://www.cs.toronto.edu/~kriz/cifar.html>

    Args:
        root: the folder that holds the files; by default capsx's cache.
        split: `train` or `test`.
        download: fetch missing files through torchvision.

    Raises:
        MissingData: the files are not there, and could not be downloaded.
        CapsxError: a file is damaged.
    """

    def __init__(
        self,
        root: Path | None = None,
        split: Literal["train", "test"] = "train",
        download: bool = True,
    ) -> None:
        files = [f"{split}.npz", f"{_BATCHES}/batches.meta", "batches.meta"]
        path = locate("cifar10", root, files, fetch=torchvision_fetcher("CIFAR10", download))
        if path.suffix == ".npz":
            data = read_npz(path, split, default_classes=_CLASSES)
            super().__init__(data.images, data.labels, data.classes)
            return

        from torchvision.datasets import CIFAR10 as Official

        # These files are pickles, so they are left to torchvision, which first checks their MD5.
        reader = type("Reader", (Official,), {"base_folder": path.parent.name})
        try:
            official = reader(path.parent.parent, train=split == "train")
        except RuntimeError as error:
            raise CapsxError(
                f"The CIFAR-10 files in {path.parent} are incomplete or fail their checksums. "
                "Delete that folder and fetch it again."
            ) from error
        images = rearrange(torch.from_numpy(official.data), "n h w c -> n c h w").contiguous()
        super().__init__(images, torch.tensor(official.targets), _CLASSES)
