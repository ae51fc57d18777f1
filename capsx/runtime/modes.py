"""Puts a model and torch in a known state for one call, and puts them back afterwards."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import chain
from typing import Any

import torch
from torch import nn
from torch.backends import cudnn

from capsx.core.architecture import Architecture
from capsx.core.errors import CapsxError
from capsx.runtime.float32 import pinned_float32
from capsx.runtime.seeding import seeded
from capsx.runtime.torch_internals import without_checkpointing
from capsx.runtime.turns import taking_turn


def check_model(model: Any) -> Architecture:
    if not isinstance(model, Architecture):
        raise CapsxError(
            f"Expected a capsx model, got {type(model).__name__}. Use capsx.wrap(module, "
            "example=images) for a network of your own, or capsx.load(path) for a checkpoint."
        )
    return model


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Switch autocast and TF32 off, and have cuDNN use algorithms that repeat."""
    if torch.compiler.is_compiling():  # a graph cannot hold changes to process-wide flags
        return _without_autocast(device)
    return _in_float32(device)


def _without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


@contextmanager
def _in_float32(device: torch.device) -> Iterator[None]:
    with pinned_float32(), _without_autocast(device):
        yield


@contextmanager
def in_mode(module: nn.Module, training: bool) -> Iterator[None]:
    """Set train or eval mode, then give each submodule its own mode back."""
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.train(training)
        yield
    finally:
        for part, mode in modes:
            part.training = mode


@contextmanager
def recurrent_gradients(module: nn.Module) -> Iterator[None]:
    """Switch cuDNN off if the module has an LSTM, GRU or RNN, whose gradient it refuses in eval mode.

    Train mode would switch dropout on. Hooks on the layers would miss scripted ones, and calls of
    their `forward`.
    """
    with ExitStack() as undo:
        if any(map(_is_recurrent, module.modules())):
            undo.callback(setattr, cudnn, "enabled", cudnn.enabled)
            cudnn.enabled = False
        yield


def _is_recurrent(part: nn.Module) -> bool:
    if isinstance(
        part, torch.jit.ScriptModule
    ):  # it keeps the name of its class, but not the class
        return getattr(part, "original_name", None) in ("LSTM", "GRU", "RNN")
    return isinstance(part, nn.RNNBase)


@contextmanager
def evaluating(model: Architecture, seed: int = 0) -> Iterator[Architecture]:
    """The model in eval mode and float32, with gradients on, whatever the caller had set."""
    with ExitStack() as stack:
        stack.enter_context(taking_turn())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(without_checkpointing())
        stack.enter_context(full_precision(model.device))
        stack.enter_context(recurrent_gradients(model))
        stack.enter_context(seeded(seed, model.device))
        if any(map(_needs_copy, chain(model.parameters(), model.buffers()))):
            model = copy.deepcopy(model).float()
        stack.enter_context(in_mode(model, training=False))
        for parameter in filter(torch.is_floating_point, model.parameters()):
            stack.callback(parameter.requires_grad_, parameter.requires_grad)
            stack.callback(setattr, parameter, "grad", parameter.grad)
            parameter.requires_grad_().grad = None
        yield model


def _needs_copy(tensor: torch.Tensor) -> bool:
    return tensor.is_inference() or (tensor.is_floating_point() and tensor.dtype != torch.float32)
