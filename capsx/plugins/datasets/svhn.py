"""Street View House Numbers."""

import string
from pathlib import Path
from typing import Literal

import torch
from einops import rearrange
from scipy.io import loadmat

from capsx.core import ArrayDataset, CapsxError
from capsx.plugins.datasets.sources import locate, torchvision_fetcher
from capsx.toolkit import describe_error


class SVHN(ArrayDataset):
    """Digits cut from photographs of house numbers (Netzer et al. 2011).

    Source: <http://ufldl.stanford.edu/housenumbers/>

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
        fetch = torchvision_fetcher("SVHN", download, split=split)
        path = locate("svhn", root, [f"{split}_32x32.mat"], fetch=fetch)
        try:
            stored = loadmat(path)
            images = rearrange(torch.from_numpy(stored["X"]), "h w c n -> n c h w").contiguous()
            labels = torch.from_numpy(stored["y"].astype("int64")).flatten()
            super().__init__(images, labels.where(labels != 10, 0), string.digits)  # 10 is zero
        except Exception as error:  # scipy raises many kinds
            raise CapsxError(
                f"{path} is damaged or is not SVHN: {describe_error(error)}"
            ) from error
