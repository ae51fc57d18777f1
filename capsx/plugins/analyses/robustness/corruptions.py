"""Ways to degrade one (C, H, W) image in [0, 1], at strengths that suit any size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage


def noisy(image: np.ndarray, deviation: float, generator: np.random.Generator) -> np.ndarray:
    """Gaussian noise on each pixel. A grey image stays grey, even in three channels."""
    is_grey = bool((image == image[:1]).all())
    shape = image[:1].shape if is_grey else image.shape
    return image + deviation * generator.standard_normal(shape, dtype=np.float32)


def blurred(image: np.ndarray, share: float, generator: np.random.Generator) -> np.ndarray:
    """A Gaussian blur whose deviation is this share of the shorter side."""
    sigma = share * min(image.shape[1:])
    return ndimage.gaussian_filter(image, (0, sigma, sigma), mode="nearest")


def faded(image: np.ndarray, kept: float, generator: np.random.Generator) -> np.ndarray:
    """Each pixel keeps this share of its distance from its channel's mean."""
    mean = image.mean(axis=(1, 2), keepdims=True)
    return mean + kept * (image - mean)


def rotated(image: np.ndarray, degrees: float, generator: np.random.Generator) -> np.ndarray:
    """Turned about the centre, one way or the other. The corners repeat the nearest edge."""
    angle = degrees * generator.choice([-1, 1])
    return ndimage.rotate(image, angle, axes=(1, 2), reshape=False, order=1, mode="nearest")


@dataclass(frozen=True)
class Corruption:
    alter: Callable[[np.ndarray, float, np.random.Generator], np.ndarray]
    strengths: tuple[float, ...]  #: the mildest first

    def __call__(
        self, image: np.ndarray, strength: float, generator: np.random.Generator
    ) -> np.ndarray:
        return self.alter(image, strength, generator).clip(0, 1).astype(np.float32)


CORRUPTIONS = {
    "noise": Corruption(noisy, (0.05, 0.1, 0.2)),
    "blur": Corruption(blurred, (0.005, 0.01, 0.025, 0.05)),
    "contrast": Corruption(faded, (0.75, 0.5, 0.25)),
    "rotation": Corruption(rotated, (10, 20, 40)),
}
