"""Sending all that a training step needs to its device in one copy."""

import torch
from torch import Tensor


def upload(tensors: list[Tensor], device: torch.device) -> list[Tensor]:
    """Floats and labels from the CPU. On CUDA the host does not wait for the copy.

    Labels travel among the floats, which hold whole numbers exactly up to 2**24.
    """
    if device.type == "cpu":
        return tensors
    packed = torch.cat([tensor.flatten() for tensor in tensors])
    on_cuda = device.type == "cuda"
    packed = (packed.pin_memory() if on_cuda else packed).to(device, non_blocking=on_cuda)
    parts = packed.split([tensor.numel() for tensor in tensors])
    return [
        part.view(tensor.shape).to(tensor.dtype)
        for part, tensor in zip(parts, tensors, strict=True)
    ]
