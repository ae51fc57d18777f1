"""Sums over the votes `W_ij u_i` that never build them.

The two sums equal

    votes        = einsum("nzi,jdzi->njid", poses, weights)
    weighted_sum = einsum("nji,njid->njd", couplings, votes)
    agreement    = einsum("njd,njid->nji", parents, votes)

Both, and all their gradients, are partial derivatives of one number,

    F = Σ poses[n, z, i] · weights[j, d, z, i] · couplings[n, j, i] · parents[n, j, d].

They are taken a few parents at a time in one scratch tensor that fits the processor's cache, and
the backward pass keeps nothing but the factors.
"""

from typing import Any

import torch
from torch import Tensor

from capsx.runtime.torch_internals import backward_will_reach

_POSES, _WEIGHTS, _COUPLINGS, _PARENTS = range(4)
#: Numbers in the scratch tensor. A GPU would rather have few, large operations.
_SCRATCH_PER_THREAD, _SCRATCH_LIMIT = 2**19, 2**26


def weighted_sum(poses: Tensor, weights: Tensor, couplings: Tensor) -> Tensor:
    """(N, J, D), from (N, Z, I) poses, (J, D, Z, I) weights and (N, J, I) couplings."""
    parents = poses.new_zeros(()).expand(len(poses), *weights.shape[:2])
    return _Partial.apply(_PARENTS, poses, weights, couplings, parents)


def agreement(poses: Tensor, weights: Tensor, parents: Tensor) -> Tensor:
    """(N, J, I), from the same poses and weights and (N, J, D) parents."""
    couplings = poses.new_zeros(()).expand(len(poses), len(weights), poses.shape[2])
    return _Partial.apply(_COUPLINGS, poses, weights, couplings, parents)


class _Partial(torch.autograd.Function):
    """F's gradient for one factor. That factor itself gives only the shape."""

    @staticmethod
    def forward(ctx: Any, which: int, *factors: Tensor) -> Tensor:
        ctx.which = which
        ctx.save_for_backward(*factors)
        return _partials(list(factors), {which})[which]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        factors = list(ctx.saved_tensors)
        factors[ctx.which] = gradient.contiguous()
        wanted = set()
        for index, (node, _) in enumerate(ctx.next_functions):
            if index != ctx.which and _is_asked_for(node):
                wanted.add(index)
        if torch.is_grad_enabled():  # a second derivative will follow
            found = {index: _Partial.apply(index, *factors) for index in wanted}
        else:
            found = _partials(factors, wanted)
        return None, *map(found.get, range(len(factors)))


def _is_asked_for(node: Any) -> bool:
    """Explainers want no gradient for the weights, though the weights require one."""
    is_leaf = hasattr(node, "variable")
    return node is not None and (is_leaf or backward_will_reach(node))


def _partials(factors: list[Tensor], wanted: set[int]) -> dict[int, Tensor]:
    """F's gradient for each wanted factor, by that factor's place in `factors`."""
    poses, weights, couplings, parents = factors
    step = _parents_at_once(poses, len(weights))
    found = {index: poses.new_empty(factors[index].shape) for index in wanted - {_POSES}}
    whole_scratch = poses.new_empty(step, *poses.shape)
    # One total for each place in the scratch tensor, so that no thread reads another's part.
    totals = poses.new_empty(step if _POSES in wanted else 0, *poses.shape)
    for start in range(0, len(weights), step):
        some = slice(start, start + step)
        matrices, vectors = weights[some].flatten(2), parents[:, some].transpose(0, 1)
        shares = couplings[:, some, None].transpose(0, 1)
        scratch = whole_scratch[: len(matrices)]
        flat = scratch.flatten(2)
        if wanted & {_WEIGHTS, _PARENTS}:
            # Both start from poses · couplings.
            torch.mul(poses, shares, out=scratch)
            if _WEIGHTS in wanted:
                torch.bmm(vectors.mT, flat, out=found[_WEIGHTS][some].flatten(2))
            if _PARENTS in wanted:
                found[_PARENTS][:, some] = torch.bmm(flat, matrices.mT).transpose(0, 1)
        if wanted & {_POSES, _COUPLINGS}:
            # Both start from Σ_d parents · weights.
            torch.bmm(vectors, matrices, out=flat)
            if _POSES in wanted and start == 0:
                torch.mul(scratch, shares, out=totals)
            elif _POSES in wanted:
                totals[: len(scratch)].addcmul_(scratch, shares)
            if _COUPLINGS in wanted:
                torch.sum(scratch.mul_(poses), 2, out=found[_COUPLINGS][:, some].transpose(0, 1))
    if _POSES in wanted:
        found[_POSES] = totals.sum(dim=0)
    return found


def _parents_at_once(poses: Tensor, parents: int) -> int:
    """How many parents fit the scratch tensor.

    On a CPU each thread gets whole parents, since a shared one would move between their caches.
    """
    size = max(1, poses.numel())
    fitting = max(1, _SCRATCH_LIMIT // size)
    if poses.is_cpu:
        fitting = min(fitting, torch.get_num_threads() * max(1, _SCRATCH_PER_THREAD // size))
    return min(parents, fitting)
