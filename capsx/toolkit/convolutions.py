"""Finding a network's last convolution by running it."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn


def last_convolutions(model: nn.Module, images: Tensor) -> list[nn.Module]:
    """Run the model on `images` to find the last Conv2d that gives a grid and feeds the scores.

    Returns:
        That convolution, and any others that read the same input and give a grid of the same size.
        The list is empty if there is none.

    Examples:
        >>> model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Conv2d(2, 4, 3), nn.Flatten())
        >>> last_convolutions(model, torch.rand(1, 1, 8, 8)) == [model[1]]
        True
    """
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
    if not used:
        return []
    _, last_input, last_output = used[-1]
    side_by_side = []
    for module, given, output in used:
        if given is last_input and output.shape[2:] == last_output.shape[2:]:
            side_by_side.append(module)
    return side_by_side
