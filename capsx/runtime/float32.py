"""Pinning torch's process-wide precision flags for a while.

Torch has two interfaces to them: `allow_tf32` and `set_float32_matmul_precision`, and since 2.9
`fp32_precision`. Reading the older raises while the two disagree, so both are always set.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.backends import cudnn

from capsx.runtime.torch_internals import FP32_SCOPES, fp32_precision, set_fp32_precision

_lock = threading.Lock()
_holders: list[None] = []
_restoration = ExitStack()


@contextmanager
def pinned_float32() -> Iterator[None]:
    """Float32 convolutions and matrix products, by cuDNN algorithms that repeat, in every thread.

    TF32 and cuDNN's timed choice of algorithm would make a map depend on its batch and its run.
    """
    with _lock:
        if not _holders:
            _restoration.enter_context(_pinned())
        _holders.append(None)
    try:
        yield
    finally:
        with _lock:
            _holders.pop()
            if not _holders:
                _restoration.close()


@contextmanager
def _pinned() -> Iterator[None]:
    with ExitStack() as undo:
        # The older setters overwrite the newer flags, so these are restored last.
        undo.callback(_restore, {scope: fp32_precision(scope) for scope in FP32_SCOPES})
        for scope in FP32_SCOPES:
            set_fp32_precision(scope, "ieee")
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        for flag, pinned, before in (
            ("allow_tf32", False, _cudnn_allowed_tf32()),
            ("benchmark", False, cudnn.benchmark),
            ("deterministic", True, cudnn.deterministic),
        ):
            setattr(cudnn, flag, pinned)
            undo.callback(setattr, cudnn, flag, before)
        yield


def _cudnn_allowed_tf32() -> bool:
    """The older flag, once the newer ones say `ieee`: if it disagrees with them, it was on."""
    try:
        return cudnn.allow_tf32
    except RuntimeError:
        return True


def _restore(precisions: dict[tuple[str, str], str]) -> None:
    for scope, precision in precisions.items():
        set_fp32_precision(scope, "none")  # what was inherited goes on being inherited
        if fp32_precision(scope) != precision:
            set_fp32_precision(scope, precision)
