"""A copy of a model that has forgotten its training, and is still a working network."""

import copy
from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd

from capsx.core import Architecture, resized
from capsx.toolkit import noise_like_inputs

#: A layer whose output is so many times its trained size would saturate what follows.
_LARGEST_GROWTH = 10
#: The noise images are enlarged from so many pixels a side, since real ones vary at every scale.
_NOISE_SIDES = (2, 4, 16, 64)
#: A channel that noise hardly moves gets this share of its layer's mean square as its variance.
_LEAST_VARIANCE = 0.01


def randomised(model: Architecture, generator: torch.Generator, centred: bool) -> Architecture:
    """Draw every parameter anew, from a normal with its own tensor's mean and deviation.

    The copy is then fitted to noise images, so that an image's value does not depend on its batch.

    Args:
        centred: draw matrices and kernels around zero. Summed over many inputs, a slightly
            negative mean can switch off every ReLU of a layer.
    """
    model = copy.deepcopy(model)
    images = _noise_images(model, generator.initial_seed())
    trained_sizes: dict[nn.Module, float] = {}

    def note_size(layer: nn.Module, output: Tensor) -> None:
        trained_sizes[layer] = max(trained_sizes.get(layer, 0), _size(output))

    def limit_size(layer: nn.Module, output: Tensor) -> None:
        trained, size = trained_sizes.get(layer, 0), _size(output)
        if size > _LARGEST_GROWTH * trained > 0:
            for tensor in (output, *layer.parameters()):
                tensor.mul_(trained / size)

    _run(model, images, note_size)
    for parameter in filter(torch.is_floating_point, model.parameters()):
        noise = torch.randn(parameter.shape, generator=generator).to(parameter)
        mean = 0 if centred and parameter.ndim > 1 else parameter.mean()
        parameter.copy_(mean + parameter.std(correction=0) * noise)
    with ExitStack() as hooks:
        for norm in model.modules():
            if isinstance(norm, _BatchNorm):
                hooks.enter_context(norm.register_forward_pre_hook(_fit_statistics))
        _run(model, images, limit_size)
    return model


def _noise_images(model: Architecture, seed: int) -> Tensor:
    channels, *size = model.input_shape
    generator = torch.Generator().manual_seed(seed)
    shapes = [[side] * len(size) for side in _NOISE_SIDES]
    if len(size) == 1:  # a signal may also swing from each sample to the next
        shapes.append(size)
    grids = [torch.rand(1, channels, *shape, generator=generator) for shape in shapes]
    return noise_like_inputs(model, torch.cat([resized(grid, size) for grid in grids])).to(
        model.device
    )


def _run(model: Architecture, images: Tensor, visit: Callable[[nn.Module, Tensor], None]) -> None:
    """One pass, which visits the output of each convolution and linear layer."""
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, _ConvNd | nn.Linear):
                hook = layer.register_forward_hook(lambda layer, _, output: visit(layer, output))
                hooks.enter_context(hook)
        model(images)


def _size(values: Tensor) -> float:
    return float(values.float().square().mean().sqrt())


def _fit_statistics(norm: _BatchNorm, given: tuple[Tensor, ...]) -> None:
    """The trained variances do not suit new weights: one near zero magnifies its channel."""
    if norm.running_mean is None or norm.running_var is None:
        return
    channels = given[0].transpose(0, 1).flatten(1).float()
    variances, means = torch.var_mean(channels, dim=1, correction=0)
    norm.running_mean.copy_(means)
    norm.running_var.copy_(variances.clamp(min=_LEAST_VARIANCE * _size(channels) ** 2))
