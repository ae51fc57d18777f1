"""MNIST and its relatives, which share the IDX format."""

import gzip
import math
import string
import struct
import zipfile
import zlib
from collections.abc import Callable
from io import BufferedIOBase
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from capsx.core import ArrayDataset, CapsxError
from capsx.plugins.datasets.sources import locate, torchvision_fetcher

#: MNIST's and Fashion-MNIST's files have the same names. The first labels of each split differ.
_FIRST_LABELS = {
    (5, 0, 4, 1, 9, 2, 1, 3, 1, 4): "mnist",
    (7, 2, 1, 0, 4, 1, 4, 9, 5, 9): "mnist",
    (9, 0, 0, 3, 0, 2, 7, 2, 5, 5): "fashion-mnist",
    (9, 2, 1, 1, 6, 1, 4, 6, 5, 7): "fashion-mnist",
}
#: So do the sizes of the classes, which also tell a shuffled copy.
_CLASS_SIZES = {
    (5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949): "mnist",
    (980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009): "mnist",
    (6000,) * 10: "fashion-mnist",
    (1000,) * 10: "fashion-mnist",
}
#: EMNIST's largest file has 547 MB.
MAX_BYTES = 2**30
_CHUNK_BYTES = 2**22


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
    #: The data set whose files have the same names.
    namesake: str | None = "fashion-mnist"
    prefixes = {"train": "train", "test": "t10k"}

    def __init__(
        self,
        root: Path | None = None,
        split: Literal["train", "test"] = "train",
        download: bool = True,
    ) -> None:
        prefix = self.prefixes[split]
        layouts = [f"{self.torchvision_class}/raw", "raw"]

        def labels_beside(images_file: Path) -> Path:
            return locate(self.name, images_file.parent, _spellings(f"{prefix}-labels", 1))

        def objection(images_file: Path) -> str | None:
            if self.namesake and _recognise(labels_beside(images_file)) == self.namesake:
                return f"{images_file} looks like {self.namesake}, whose files have the same names"
            return None

        names = _spellings(f"{prefix}-images", 3)
        images_file = locate(self.name, root, names, layouts, self.fetcher(download), objection)
        labels_file = labels_beside(images_file)
        images, labels = self.correct_layout(
            read_idx(images_file, 3), read_idx(labels_file, 1).long()
        )
        try:
            super().__init__(images[:, None], labels, self.classes)
        except CapsxError as error:
            raise CapsxError(f"{labels_file} does not suit {images_file.name}. {error}") from error

    def fetcher(self, download: bool) -> Callable[[Path], object] | None:
        return torchvision_fetcher(self.torchvision_class, download)

    def correct_layout(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return images, labels


def _recognise(labels_file: Path) -> str | None:
    """Which of the two data sets the labels are from, by their values or else their folder."""
    labels = read_idx(labels_file, 1)
    folder = labels_file.absolute().parent
    folder_name = (folder.parent if folder.name == "raw" else folder).name.lower()
    by_folder = {"mnist": "mnist", "fashionmnist": "fashion-mnist"}
    return (
        _FIRST_LABELS.get(tuple(labels[:10].tolist()))
        or _CLASS_SIZES.get(tuple(labels.bincount().tolist()))
        or by_folder.get(folder_name.replace("-", "").replace("_", ""))
    )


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
    namesake = "mnist"


class EMNISTLetters(MNIST):
    """Handwritten letters, upright, in 26 classes (Cohen, Afshar, Tapson and van Schaik 2017).

    The options and errors are those of `mnist`.

    Paper: <https://arxiv.org/abs/1702.05373>
    """

    name = "emnist-letters"
    classes = list(string.ascii_uppercase)
    torchvision_class = "EMNIST"
    namesake = None
    prefixes = {"train": "emnist-letters-train", "test": "emnist-letters-test"}

    def fetcher(self, download: bool) -> Callable[[Path], object] | None:
        return _fetch_letters if download else None

    def correct_layout(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The files hold the images transposed, and count the letters from 1."""
        return images.mT.contiguous(), labels - 1


def _fetch_letters(folder: Path) -> None:
    """Take the letters out of EMNIST's one archive. torchvision would unpack all six splits."""
    from torchvision.datasets import EMNIST, utils

    archive, raw = folder / "emnist.zip", folder / "EMNIST" / "raw"
    utils.download_url(EMNIST.url, folder, archive.name, EMNIST.md5)
    raw.mkdir(parents=True)
    with zipfile.ZipFile(archive) as members:
        for member in members.namelist():
            name = Path(member).name
            if name.startswith("emnist-letters-") and name.endswith(".gz"):
                (raw / name).write_bytes(members.read(member))
                utils.extract_archive(raw / name, remove_finished=True)
    archive.unlink()


def read_idx(path: Path, axes: int) -> Tensor:
    """An IDX file of bytes, gzipped or not, whatever its name says."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            shape = _read_shape(stream, path, axes)
            content = _read_content(stream, path, math.prod(shape))
    except (OSError, EOFError, zlib.error) as error:
        raise CapsxError(f"{path} is truncated or damaged ({error}). Fetch it again.") from error
    return torch.from_numpy(np.frombuffer(content, np.uint8).reshape(shape))


def _read_shape(stream: BufferedIOBase, path: Path, axes: int) -> tuple[int, ...]:
    header = stream.read(4 + 4 * axes)
    if header[:4] != bytes([0, 0, 8, axes]) or len(header) < 4 + 4 * axes:
        raise CapsxError(f"{path} is not an IDX file of bytes with {axes} axes. Fetch it again.")
    shape = struct.unpack(f">{axes}I", header[4:])
    if not 0 < math.prod(shape) <= MAX_BYTES:
        raise CapsxError(
            f"{path} is damaged or too large: its header promises {math.prod(shape):,} bytes, "
            f"and capsx reads from 1 to {MAX_BYTES:,}."
        )
    return shape


def _read_content(stream: BufferedIOBase, path: Path, size: int) -> bytearray:
    """In chunks, so that neither a false header nor a file that unpacks without end takes memory."""
    content = bytearray()
    while chunk := stream.read(min(_CHUNK_BYTES, size + 1 - len(content))):
        content += chunk
    if len(content) != size:
        held = "more" if len(content) > size else f"{len(content):,}"
        raise CapsxError(
            f"{path} is truncated or damaged: its header promises {size:,} bytes, and it holds "
            f"{held}. Fetch it again."
        )
    return content
