"""Ways to degrade one (C, *S) signal, image or volume, at strengths that suit any size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage


def noisy(image: np.ndarray, deviation: float, generator: np.random.Generator) -> np.ndarray:
    """Gaussian noise on each pixel. A grey image stays grey, even in three channels."""
    is_grey = bool((image == image[:1]).all())
    shape = image[:1].shape if is_grey else image.shape
    return image + deviation * generator.standard_normal(shape, dtype=np.float32)


def noisy_signal(signal: np.ndarray, share: float, generator: np.random.Generator) -> np.ndarray:
    """Gaussian noise whose deviation is this share of each channel's own, whatever its unit."""
    deviation = share * signal.std(axis=1, keepdims=True)
    return signal + deviation * generator.standard_normal(signal.shape, dtype=np.float32)


def noisy_volume(volume: np.ndarray, share: float, generator: np.random.Generator) -> np.ndarray:
    """Gaussian noise whose deviation is this share of each channel's own range."""
    deviation = share * np.ptp(volume, axis=(1, 2, 3), keepdims=True)
    return volume + deviation * generator.standard_normal(volume.shape, dtype=np.float32)


def smoothed(image: np.ndarray, sigma: float, generator: np.random.Generator) -> np.ndarray:
    """A Gaussian blur whose deviation is so many pixels or samples."""
    return ndimage.gaussian_filter(image, (0, *[sigma] * image[0].ndim), mode="nearest")


def blurred(image: np.ndarray, share: float, generator: np.random.Generator) -> np.ndarray:
    """A Gaussian blur whose deviation is this share of the shorter side."""
    return smoothed(image, share * min(image.shape[1:]), generator)


def faded(image: np.ndarray, kept: float, generator: np.random.Generator) -> np.ndarray:
    """Each pixel keeps this share of its distance from its channel's mean."""
    mean = image.mean(axis=tuple(range(1, image.ndim)), keepdims=True)
    return mean + kept * (image - mean)


def rotated(image: np.ndarray, degrees: float, generator: np.random.Generator) -> np.ndarray:
    """Turned one way or the other in its last two axes. The corners repeat the nearest edge."""
    angle = degrees * generator.choice([-1, 1])
    return ndimage.rotate(image, angle, axes=(-2, -1), reshape=False, order=1, mode="nearest")


def shifted(signal: np.ndarray, share: float, generator: np.random.Generator) -> np.ndarray:
    """Earlier or later by this share of its length, in whole samples. The end's value goes on."""
    samples = max(1, round(share * signal.shape[1])) * generator.choice([-1, 1])
    return ndimage.shift(signal, (0, samples), order=0, mode="nearest")


@dataclass(frozen=True)
class Corruption:
    alter: Callable[[np.ndarray, float, np.random.Generator], np.ndarray]
    strengths: tuple[float, ...]  #: the mildest first

    def __call__(
        self, image: np.ndarray, strength: float, generator: np.random.Generator
    ) -> np.ndarray:
        altered = self.alter(image, strength, generator)
        if image.ndim == 3:  # only images have a range
            altered = altered.clip(0, 1)
        return altered.astype(np.float32)


CORRUPTIONS = {
    "noise": Corruption(noisy, (0.05, 0.1, 0.2)),
    "blur": Corruption(blurred, (0.005, 0.01, 0.025, 0.05)),
    "contrast": Corruption(faded, (0.75, 0.5, 0.25)),
    "rotation": Corruption(rotated, (10, 20, 40)),
}
#: By the number of spatial axes.
CORRUPTIONS_OF = {
    1: {
        "noise": Corruption(noisy_signal, (0.1, 0.3, 1.0)),
        "smoothing": Corruption(smoothed, (0.5, 1, 2, 4)),
        "amplitude": CORRUPTIONS["contrast"],
        "shift": Corruption(shifted, (0.02, 0.05, 0.1)),
    },
    2: CORRUPTIONS,
    3: CORRUPTIONS | {"noise": Corruption(noisy_volume, CORRUPTIONS["noise"].strengths)},
}
