"""The data set that needs no download."""

from pathlib import Path
from typing import Literal

import torch
from sklearn.datasets import load_digits
from torch.nn import functional as F

from capsx.core import ArrayDataset
from capsx.toolkit import stratified_order

_TEST_IMAGES = 360


class Digits(ArrayDataset):
    """scikit-learn's 1,797 handwritten digits, scaled to 28 pixels; needs no download.

    By Alpaydin and Kaynak (UCI). A fixed, stratified fifth is the test split. As in MNIST, a digit
    fills a box of 20 pixels in the middle.

    Source: <https://doi.org/10.24432/C50P49>
    """

    def __init__(self, root: Path | None = None, split: Literal["train", "test"] = "train") -> None:
        source = load_digits()
        labels = torch.from_numpy(source.target).long()
        order = stratified_order(labels, seed=0)
        chosen = order[:_TEST_IMAGES] if split == "test" else order[_TEST_IMAGES:]
        small = torch.from_numpy(source.images).float()[chosen, None] / 16
        images = F.pad(F.interpolate(small, 20, mode="bicubic").clamp(0, 1), (4, 4, 4, 4))
        super().__init__(images, labels[chosen], [str(digit) for digit in range(10)])
