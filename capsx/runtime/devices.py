"""Choosing a device, timing work on it, and keeping within its memory."""

import textwrap
import time
import warnings
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

from capsx.core.errors import CapsxError, CapsxWarning
from capsx.runtime.torch_internals import cpu_has_bf16, in_function_transform

T = TypeVar("T")

#: Only CUDA's own allocator raises `OutOfMemoryError`. The others raise a plain RuntimeError.
_OUT_OF_MEMORY = (
    "out of memory",  # CUDA's driver, and MPS
    "can't allocate memory",  # the CPU on Linux and macOS
    "not enough memory",  # the CPU on Windows
    "bad allocation",  # C++ on Windows
    "bad_alloc",  # C++ elsewhere
    "invalid buffer size",  # MPS, for one tensor that is too large
    "_status_alloc_failed",  # cuBLAS, and cuDNN 8
    "_allocation_failed",  # cuDNN 9
    "unable to find a valid cudnn algorithm",  # none had room for its workspace
    "unable to find an engine to execute",  # the same, through cuDNN's newer interface
)


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, once a kernel has run on it. `auto` is CUDA, then MPS, then the CPU."""
    if name == "auto":
        return _first_that_runs()
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise CapsxError(f"Unknown device {name!r}. Use auto, cpu, cuda, cuda:N or mps.") from error
    if device.type == "cpu":
        return device
    counts = _device_counts()
    if device.type in counts and (device.index or 0) >= counts[device.type]:
        here = ", ".join(["cpu", *(f"{count} {kind}" for kind, count in counts.items() if count)])
        raise CapsxError(f"Device {str(name)!r} is not available. This machine has: {here}.")
    if reason := why_unusable(device):
        raise CapsxError(
            f"Device {str(name)!r} is not available: torch {torch.__version__} cannot run on it "
            f"({reason}). Choose another device, or install a torch that suits it and its driver."
        )
    return device


def _device_counts() -> dict[str, int]:
    """These include cards that this torch or this driver cannot use."""
    return {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}


def _first_that_runs() -> torch.device:
    candidates = [torch.device(kind) for kind, count in _device_counts().items() if count]
    for device in candidates:
        reason = why_unusable(device)
        if reason is None:
            return device
        message = (
            f"This machine has a {device} device, but torch {torch.__version__} cannot run on it "
            f"({reason}), so the CPU is used. `capsx doctor` lists the devices."
        )
        warnings.warn(message, CapsxWarning, stacklevel=1)
    return torch.device("cpu")


def why_unusable(device: torch.device) -> str | None:
    """The first line of the error that a small kernel meets on the device, if it meets one."""
    try:
        (torch.ones(2, device=device) + 1).cpu()
    except Exception as error:  # its class depends on the backend and on how torch was built
        first_line = str(error).strip().partition("\n")[0]
        return textwrap.shorten(first_line, 200).rstrip(".") or type(error).__name__
    return None


def has_fast_bf16(device: torch.device) -> bool:
    """Whether bfloat16 runs in hardware; emulated, it is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):  # torch answers for the current card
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
    said = any(words in str(error).lower() for words in _OUT_OF_MEMORY)
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or said


class BatchLimit:
    """A batch size that halves each time the device runs out of memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def over(self, count: int, work: Callable[[slice], T]) -> Iterator[T]:
        """What `work` returns for consecutive slices of `count` rows, each as long as fits."""
        start = 0

        def attempt(size: int) -> T:
            return work(slice(start, min(start + size, count)))

        while start < count:
            result = self.run(attempt)
            start += self.size
            yield result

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
