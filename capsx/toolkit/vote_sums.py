"""Whether a model's score is a sum of votes once its routing is held."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from capsx.core import Architecture, VoteSum
from capsx.drawing.words import listed
from capsx.runtime.modes import evaluating
from capsx.runtime.watching import autograd_steps
from capsx.toolkit.bias_terms import Biases
from capsx.toolkit.levels import noise_like_inputs

#: Shares of the score by which its terms may miss it. A squash's ε needs the wider one.
_SUM_TOLERANCE, _EXACT_TOLERANCE = 1e-3, 2e-4
#: By the start of autograd's names. These rule out exactness even if one image's terms add up.
_NOT_LINEAR = {
    "Silu": "SiLU",
    "Gelu": "GELU",
    "Elu": "ELU",
    "Mish": "Mish",
    "Tanh": "tanh",
    "Sigmoid": "a sigmoid",
    "Softplus": "softplus",
    "Softmax": "a softmax",
    "Hardswish": "hardswish",
    "Hardsigmoid": "a hard sigmoid",
    "Hardtanh": "a capped rectifier",
    "NativeLayerNorm": "layer norm",
    "NativeGroupNorm": "group norm",
}
_measured: WeakKeyDictionary[Architecture, tuple[Any, VoteSum]] = WeakKeyDictionary()


def vote_sum_of(model: Architecture) -> VoteSum:
    """Say whether an explainer should hold this model's routing, and whether the result is exact.

    That is the model's own `vote_sum`. If it declares none, one frozen trace of a fixed image of
    noise settles it, and the answer is kept until the model's layers or weights change.
    """
    if model.vote_sum is not None:
        return model.vote_sum
    if "frozen" not in model.capabilities:
        return VoteSum(held=False, exact=False, reason="the model offers no frozen trace")
    sums = [weights.detach().sum() for weights in model.parameters()]
    state = ([type(part) for part in model.modules()], torch.stack(sums).tolist() if sums else [])
    if model not in _measured or _measured[model][0] != state:
        noise = torch.rand(1, *model.input_shape, generator=torch.Generator().manual_seed(0))
        _measured[model] = (state, measure_vote_sum(model, noise_like_inputs(model, noise)))
    return _measured[model][1]


def measure_vote_sum(model: Architecture, image: Tensor) -> VoteSum:
    """Add up the terms of the highest score in a frozen trace of one (1, C, *S) input."""
    with evaluating(model) as ready:
        ready.requires_grad_(False)  # `evaluating` puts this back
        pixels = image.to(ready.device, torch.float32, copy=True).requires_grad_()
        with Biases() as biases:
            trace = ready.trace(pixels, frozen=True)
        score = trace.scores.max()
        if not score.requires_grad or not score > 0:
            return VoteSum(False, False, "with the routing held, the score has no gradient")
        primary = next(iter(trace.layers.values()), pixels)
        if not primary.requires_grad:
            primary = pixels
        sources = [pixels, primary, *biases.zeros]
        gradients = torch.autograd.grad(score, sources, materialize_grads=True)

    values = [pixels, primary, *biases.constants]
    # On the CPU, because MPS has no float64.
    pixel_share, primary_share, *bias_shares = (
        float((value.detach().cpu().double() * gradient.cpu()).sum() / score.detach().cpu())
        for value, gradient in zip(values, gradients, strict=True)
    )
    in_trunk = {id(getattr(step, "variable", None)) for step in autograd_steps(primary)}
    head_shares = [
        share
        for zero, share in zip(biases.zeros, bias_shares, strict=True)
        if id(zero) not in in_trunk
    ]
    steps = {step.name().partition("Backward")[0] for step in autograd_steps(score)}
    return _verdict(
        from_pixels=pixel_share + sum(bias_shares),
        from_primary=primary_share + sum(head_shares),
        not_linear=[title for name, title in _NOT_LINEAR.items() if name in steps],
    )


def _verdict(from_pixels: float, from_primary: float, not_linear: list[str]) -> VoteSum:
    """The two numbers are the shares of the score that terms add up to, with those of biases."""
    if abs(from_pixels - 1) <= _EXACT_TOLERANCE and not not_linear:
        return VoteSum(True, True, "the pixel and bias terms add up to the score")
    if abs(from_primary - 1) <= _SUM_TOLERANCE:
        cause = "the pixel and bias terms do not add up to it"
        if not_linear:
            cause = f"the pixels reach it through {listed(not_linear)}"
        return VoteSum(True, False, f"the score is a sum of votes, but {cause}")
    return VoteSum(False, False, "with the routing held, the score is not a sum of votes")
