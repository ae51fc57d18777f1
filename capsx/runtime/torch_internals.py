"""Every use of torch's private names. The tests of this file fail when torch changes one."""

from typing import Any

import torch
from torch import nn

_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def cpu_has_bf16() -> bool:
    """Whether the processor has bfloat16 instructions."""
    return torch.cpu._is_avx512_bf16_supported()


def in_function_transform() -> bool:
    """Whether this runs inside `torch.func.vmap`, `grad` or their like."""
    return torch._C._are_functorch_transforms_active()


def backward_will_reach(node: Any) -> bool:
    """During a backward pass, whether it will run this node, which must not be a leaf's."""
    return torch._C._will_engine_execute_node(node)


def count_hooks(module: nn.Module) -> int:
    """The forward and backward hooks on a module and all its parts."""
    return sum(len(getattr(part, table)) for part in module.modules() for table in _HOOK_TABLES)


def without_compilation(module: nn.Module) -> nn.Module:
    """The module that `torch.compile` was given; any other module as it is."""
    return getattr(module, "_orig_mod", module)
