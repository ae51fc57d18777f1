"""Finding a network's last convolution by running it."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn


def last_convolutions(model: nn.Module, images: Tensor) -> list[nn.Module]:
    """The last Conv2d that gives a grid and feeds the scores, with any that run beside it."""
    calls: list[tuple[nn.Module, Tensor, Tensor]] = []

    def record(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if output.requires_grad and output.shape[2:] != (1, 1):
            calls.append((module, inputs[0], output))

    with ExitStack() as stack, torch.enable_grad():
        for module in model.modules():
            if isinstance(module, nn.Conv2d):
                stack.callback(module.register_forward_hook(record).remove)
        total = model(images.detach().requires_grad_()).sum()
        outputs = [output for _, _, output in calls]
        gradients = torch.autograd.grad(total, outputs, allow_unused=True) if calls else ()
    used = [call for call, gradient in zip(calls, gradients, strict=True) if gradient is not None]
    return [
        m
        for m, given, out in used
        if given is used[-1][1] and out.shape[2:] == used[-1][2].shape[2:]
    ]
