"""Whether anything could change the inside of a pass, and so forbids a short cut."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from capsx.runtime.torch_internals import (
    are_all_passes_watched,
    function_modes,
    has_hooks,
    in_function_transform,
    unseen_by_modes,
)


def is_plain_pass(modules: Iterable[nn.Module], images: Tensor) -> bool:
    """Whether these modules would run as written, in eval mode, on ordinary tensors on the CPU.

    Autograd may be recording, and so may a `TorchFunctionMode` that says `changes_no_values`.
    """
    if torch.compiler.is_compiling():
        return False
    with unseen_by_modes():
        is_ordinary = type(images) is Tensor and images.is_cpu
    return is_ordinary and not (
        torch.jit.is_tracing()
        or torch.is_autocast_enabled("cpu")
        or in_function_transform()
        or are_all_passes_watched()
        or not all(getattr(mode, "changes_no_values", False) for mode in function_modes())
        or any(map(_is_changed, modules))
    )


def _is_changed(module: nn.Module) -> bool:
    has_own_method = "forward" in vars(module) or "forward_features" in vars(module)
    return module.training or has_own_method or has_hooks(module)
