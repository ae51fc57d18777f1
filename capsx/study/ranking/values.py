"""What a closer look at a few images finds, ready to be drawn."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

#: What the sweep of Sabour et al. (2017) adds to one dimension of a capsule.
OFFSETS = [step / 20 for step in range(-5, 6)]


@dataclass
class Examples:
    """Some images of a data set, with their decodings."""

    indices: np.ndarray
    #: (B, C, H, W) each: "image" and, if the model has a decoder, "own", "rival" and "joint".
    pictures: dict[str, Tensor]


@dataclass
class CloseUp:
    """One image's class capsules, and what each dimension of its own one does."""

    index: int
    label: int
    capsules: Tensor  #: (J, D)
    sweep: Tensor | None  #: (D, offsets, C, H, W)

    def changes(self) -> Tensor:
        """(D, offsets): the mean change of a pixel from the decoding that is not nudged."""
        assert self.sweep is not None
        return (self.sweep - self.sweep[:, OFFSETS.index(0), None]).abs().mean(dim=(2, 3, 4))


@dataclass
class Morph:
    """Two classes' lengths along a series of images from one to the other."""

    frames: Tensor  #: (F, C, H, W)
    classes: tuple[int, int]
    lengths: Tensor  #: (F, 2)
    jumps: Tensor  #: (F, 2) bool: the length jumped on the way to this frame
    decodings: list[Tensor]  #: (F, C, H, W) for each class; empty without a decoder
