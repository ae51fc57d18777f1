"""How many images a CPU should put through a model at once."""

import math

import torch

from capsx.core.architecture import Architecture

#: Four images of 224 pixels a side. A ResNet's largest activation for them is 13 MB, which stays in
#: the cache and which malloc uses again. Past 32 MB, malloc asks the system for new pages each time.
_PIXELS_PER_THREAD = 4 * 224 * 224
#: Each pass reads every weight, so many weights need many pixels to share that cost.
_WEIGHTS_PER_PIXEL = 40
_LARGE_IMAGE = 96 * 96


def has_large_images(model: Architecture) -> bool:
    """Whether a pass is spent moving activations, so that their layout and lifetime matter."""
    return math.prod(model.input_shape[1:]) >= _LARGE_IMAGE


def pass_size(model: Architecture, most: int) -> int:
    """The quickest number of images for one pass that computes no weights' gradients, up to `most`."""
    if model.device.type != "cpu":
        return most
    weights = sum(parameter.numel() for parameter in model.parameters())
    pixels = max(_PIXELS_PER_THREAD * max(2, torch.get_num_threads()), weights / _WEIGHTS_PER_PIXEL)
    fitting = math.ceil(pixels / math.prod(model.input_shape[1:]))
    return min(most, max(fitting, getattr(model, "smallest_batch", 1)))
