"""Finding a network's last convolution by running it."""

import torch
from torch import Tensor, nn

from capsx.runtime.watching import ModuleCall, watching_modules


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
    calls: list[ModuleCall] = []
    convolutions = {
        name: part for name, part in model.named_modules() if isinstance(part, nn.Conv2d)
    }
    with watching_modules(convolutions, on_end=calls.append), torch.enable_grad():
        total = model(images.detach().requires_grad_()).sum()
        calls = [call for call in calls if call.output.requires_grad and _grid(call) != (1, 1)]
        outputs = [call.output for call in calls]
        gradients = torch.autograd.grad(total, outputs, allow_unused=True) if calls else ()
    used = [call for call, gradient in zip(calls, gradients, strict=True) if gradient is not None]
    return [
        call.module
        for call in used
        if call.args[0] is used[-1].args[0] and _grid(call) == _grid(used[-1])
    ]


def _grid(call: ModuleCall) -> torch.Size:
    return call.output.shape[2:]
