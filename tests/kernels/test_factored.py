from unittest.mock import patch

import torch
from hypothesis import given
from hypothesis import strategies as st
from support.gradients import dense, same_gradients, signed, unbuilt
from support.helpers import close

from capsx import registry
from capsx.kernels import factored

SIZES = st.integers(1, 6)


@given(n=SIZES, i=SIZES, z=SIZES, j=SIZES, d=SIZES, parents_at_once=SIZES)
def test_both_sums_equal_their_formulas_at_any_shape(n, i, z, j, d, parents_at_once):
    poses, weights = signed(n, z, i), signed(j, d, z, i, seed=1)
    couplings, parents = signed(n, j, i, seed=2), signed(n, j, d, seed=3)
    votes = torch.einsum("nzi,jdzi->njid", poses, weights)
    with patch.object(factored, "_SCRATCH_LIMIT", parents_at_once * poses.numel()):
        fast = factored.weighted_sum(poses, weights, couplings)
        plain = torch.einsum("nji,njid->njd", couplings, votes)
        same_gradients(fast, plain, (poses, weights, couplings), 1e-10)

        fast = factored.agreement(poses, weights, parents)
        plain = torch.einsum("njd,njid->nji", parents, votes)
        same_gradients(fast, plain, (poses, weights, parents), 1e-10)


def test_second_derivatives_of_unbuilt_votes_are_right():
    router, inputs = registry.create("router", "dynamic"), (signed(2, 3, 2), signed(3, 2, 2, 2))
    assert torch.autograd.gradgradcheck(lambda *both: router(unbuilt(*both)).poses, inputs)


def test_unbuilt_votes_skip_only_the_gradients_that_nobody_asked_for(monkeypatch):
    poses, weights = signed(2, 5, 4), signed(5, 4, 3, 6, seed=1)
    router, taken, partials = registry.create("router", "dynamic"), set(), factored._partials
    monkeypatch.setattr(
        factored, "_partials", lambda f, wanted: taken.update(wanted) or partials(f, wanted)
    )
    same_gradients(*(router(v(poses, weights)).poses for v in (unbuilt, dense)), (poses,), 1e-10)
    assert factored._WEIGHTS not in taken
    same_gradients(*(router(v(poses, weights)).poses for v in (unbuilt, dense)), (weights,), 1e-10)


def test_unbuilt_votes_work_under_torch_func():
    poses, weights = signed(2, 5, 4), signed(5, 4, 3, 6, seed=1)
    router = registry.create("router", "dynamic")

    def total(poses):
        return router(unbuilt(poses, weights)).activations.sum()

    each = torch.func.vmap(torch.func.grad(total))(poses[:, None])[:, 0]
    close(each, torch.autograd.grad(total(poses), poses)[0], 1e-10)
