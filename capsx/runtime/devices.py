"""Choosing a device, timing work on it, and keeping within its memory."""

import time
import warnings
from collections.abc import Callable
from typing import TypeVar

import torch

from capsx.core.errors import CapsxError, CapsxWarning
from capsx.runtime.torch_internals import cpu_has_bf16, in_function_transform

T = TypeVar("T")


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is CUDA, then MPS, then the CPU."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    present = [kind for kind, count in counts.items() if count]
    if name == "auto":
        return torch.device(present[0] if present else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise CapsxError(f"Unknown device {name!r}. Use auto, cpu, cuda, cuda:N or mps.") from error
    if device.type != "cpu" and (device.index or 0) >= counts.get(device.type, 0):
        here = ", ".join(["cpu", *(f"{counts[kind]} {kind}" for kind in present)])
        raise CapsxError(f"Device {str(name)!r} is not available. This machine has: {here}.")
    return device


def has_fast_bf16(device: torch.device) -> bool:
    """Whether bfloat16 runs in hardware; emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and cpu_has_bf16()


def is_eager() -> bool:
    """False under torch.compile, export, jit.trace and torch.func, which need plain operations."""
    recorded = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not (recorded or in_function_transform())


def clock(device: torch.device) -> float:
    """The time once the device has finished what it was given."""
    if device.type in ("cuda", "mps"):
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def is_out_of_memory(error: BaseException) -> bool:
    said = any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or said


class BatchLimit:
    """A batch size that halves each time the device runs out of memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def run(self, work: Callable[[int], T]) -> T:
        while True:
            try:
                return work(self.size)
            except (RuntimeError, MemoryError) as error:
                if self.size == 1 or not is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback would keep the failed attempt's tensors alive.
            self.size //= 2
            torch.cuda.empty_cache()
            message = "The device ran out of memory, so the batch was halved until it fitted."
            warnings.warn(message, CapsxWarning, stacklevel=1)
