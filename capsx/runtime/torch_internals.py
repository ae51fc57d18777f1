"""Every use of torch's private names. The tests of this file fail when torch changes one."""

import importlib
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import product
from types import SimpleNamespace
from typing import Any

import torch
import torch.utils.checkpoint
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")

#: What has an `fp32_precision`, as (backend, operation), each after those that it inherits from.
FP32_SCOPES: list[tuple[str, str]] = []
if hasattr(torch._C, "_get_fp32_precision_getter"):  # since torch 2.9
    FP32_SCOPES = [
        ("generic", "all"),
        *product(("cuda", "mkldnn"), ("all", "matmul", "conv", "rnn")),
    ]


def fp32_precision(scope: tuple[str, str]) -> str:
    """The precision in force in one of `FP32_SCOPES`, its own or inherited."""
    return torch._C._get_fp32_precision_getter(*scope)


def set_fp32_precision(scope: tuple[str, str], precision: str) -> None:
    """Set it; `none` makes the scope inherit."""
    torch._C._set_fp32_precision_setter(*scope, precision)


def cpu_has_bf16() -> bool:
    """Whether the processor has bfloat16 instructions, and torch is not held to older ones."""
    may_use_them = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return may_use_them and torch.cpu._is_avx512_bf16_supported()


def in_function_transform() -> bool:
    """Whether this runs inside `torch.func.vmap`, `grad` or their like."""
    return torch._C._are_functorch_transforms_active()


def backward_will_reach(node: Any) -> bool:
    """During a backward pass, whether it will run this node, which must not be a leaf's."""
    return torch._C._will_engine_execute_node(node)


def unseen_by_modes() -> AbstractContextManager[Any]:
    """Within this, no `TorchFunctionMode` sees torch's calls."""
    return torch._C.DisableTorchFunction()


class KernelMode(TorchDispatchMode):
    """While it is entered, each call of one of torch's kernels goes to `__torch_dispatch__`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # guarding against compilation would import the compiler, which is slow


def kernel_arguments(kernel: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A kernel's arguments by name, with the defaults of those that were left out."""
    arguments = kernel._schema.arguments
    given = dict(zip((each.name for each in arguments), args, strict=False)) | kwargs
    return {each.name: given.get(each.name, each.default_value) for each in arguments}


def count_hooks(module: nn.Module) -> int:
    """The forward and backward hooks on a module and all its parts."""
    return sum(len(getattr(part, table)) for part in module.modules() for table in _HOOK_TABLES)


def count_tensor_hooks(tensor: torch.Tensor) -> int:
    """The hooks on a tensor's gradient."""
    return len(tensor._backward_hooks or ())


def prepare_meta_device() -> None:
    """Meta operations import this on first use, and torch 2.6 cannot do so under the meta device."""
    importlib.import_module("torch._dynamo")


def without_compilation(module: nn.Module) -> nn.Module:
    """The module that `torch.compile` was given; any other module as it is."""
    return getattr(module, "_orig_mod", module)


def _call_directly(function: Callable[..., Any], _preserve_rng_state: bool, *arguments: Any) -> Any:
    return function(*arguments)


def _keep_activations(*_arguments: Any, **_options: Any) -> Iterator[None]:
    yield


_CHECKPOINTING = vars(torch.utils.checkpoint)
_DIRECT_CALLS: dict[str, Any] = {
    name: _keep_activations
    for name in _CHECKPOINTING
    if name.startswith("_checkpoint_without_reentrant_generator")
} | {"CheckpointFunction": SimpleNamespace(apply=_call_directly)}
_checkpointing_lock = threading.Lock()
_set_aside: list[dict[str, Any]] = []


@contextmanager
def without_checkpointing() -> Iterator[None]:
    """Within this, `torch.utils.checkpoint` just calls its function, in every thread.

    It would run the function again during the backward pass, when nothing is held or tapped any
    more, and its reentrant kind refuses `autograd.grad`.
    """
    with _checkpointing_lock:
        _set_aside.append({name: _CHECKPOINTING[name] for name in _DIRECT_CALLS})
        _CHECKPOINTING.update(_DIRECT_CALLS)
    try:
        yield
    finally:
        with _checkpointing_lock:  # the last to leave finds torch's own
            _CHECKPOINTING.update(_set_aside.pop())


def function_modes() -> list[Any]:
    """The `TorchFunctionMode`s that are entered."""
    return torch.overrides._get_current_function_mode_stack()


def are_all_passes_watched() -> bool:
    """Whether a `KernelMode`, forward differentiation or a hook on all modules is in force."""
    tables = vars(torch.nn.modules.module)
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch.autograd.forward_ad._current_level >= 0
        or any(tables[f"_global{table}"] for table in _HOOK_TABLES)
    )


def has_hooks(module: nn.Module) -> bool:
    """Whether the module itself has any, whatever its parts have."""
    return any(getattr(module, table) for table in _HOOK_TABLES)
