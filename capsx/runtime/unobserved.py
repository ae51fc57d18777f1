"""Whether anything could see or change the inside of a pass, and so forbids a short cut."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from capsx.runtime.torch_internals import count_hooks, in_function_transform


def is_plain_pass(modules: Iterable[nn.Module], images: Tensor) -> bool:
    """Whether these modules would run as written, in eval mode, on ordinary tensors on the CPU."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch.overrides.has_torch_function((images,))
        or images.device.type != "cpu"
        or in_function_transform()
        or forward_ad.unpack_dual(images).tangent is not None
        or torch.is_autocast_enabled("cpu")
        or type(images) is not Tensor
        or any(map(_is_changed, modules))
    )


def _is_changed(module: nn.Module) -> bool:
    has_own_method = "forward" in vars(module) or "forward_features" in vars(module)
    return bool(module.training or has_own_method or count_hooks(module))
