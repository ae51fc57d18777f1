import itertools

import pytest
import torch
from support import reference
from support.helpers import close, noise

from capsx import registry
from capsx.core import DenseVotes, LinearVotes, linear_votes, squash
from capsx.kernels import factored
from capsx.plugins.routers.em import VARIANCE_FLOOR
from capsx.toolkit import MatrixClassCapsules, MatrixConvCapsules


def signed(*shape, seed=0):
    return (2 * noise(*shape, seed=seed) - 1).double().requires_grad_()


def same_gradients(fast, slow, inputs, tolerance):
    close(fast, slow, tolerance)
    probe = signed(*slow.shape, seed=9).detach()
    gradients = (
        torch.autograd.grad((out * probe).sum(), inputs, retain_graph=True) for out in (fast, slow)
    )
    for actual, expected in zip(*gradients, strict=True):
        close(actual, expected, tolerance)


def with_random_betas(router):
    router.beta_a.data = 100 * signed(*router.beta_a.shape, seed=5).detach()
    router.beta_u.data = 1 + signed(*router.beta_u.shape, seed=6).detach()
    return router


def test_squash_is_the_formula_and_is_finite_at_zero():
    close(squash(torch.tensor([3.0, 4.0])), [3 * 5 / 26, 4 * 5 / 26], 1e-6)
    zero = torch.zeros(4, requires_grad=True)
    squash(zero).sum().backward()
    assert squash(zero).tolist() == zero.grad.tolist() == [0] * 4


def dense(poses, weights):
    return DenseVotes(linear_votes(poses, weights), poses.norm(dim=-1))


def unbuilt(poses, weights):
    return LinearVotes(poses, weights, poses.norm(dim=-1))


# Seven iterations take more sums than one backward product gathers.
@pytest.mark.parametrize(
    ("name", "iterations"),
    [("dynamic", 3), ("dynamic:iterations=7", 7), ("dynamic:iterations=1", 1), ("uniform", 1)],
)
@pytest.mark.parametrize(
    ("votes", "parents_at_once"), [(dense, 3), *((unbuilt, n) for n in (1, 2, 3))]
)
def test_routing_equals_the_loops_in_value_and_gradient(
    name, iterations, votes, parents_at_once, monkeypatch
):
    poses, weights = signed(2, 5, 4), signed(5, 4, 3, 6, seed=1)
    monkeypatch.setattr(factored, "_SCRATCH_LIMIT", parents_at_once * poses.numel())
    routed = registry.create("router", name)(votes(poses, weights))
    slow = torch.stack([reference.dynamic_routing(image, weights, iterations) for image in poses])
    same_gradients(routed.poses, slow, (poses, weights), 1e-10)
    close(routed.activations, slow.norm(dim=-1), 1e-10)
    close(routed.couplings.sum(dim=1), torch.ones(2, 5), 1e-10)


@pytest.mark.parametrize("name", ["dynamic", "em"])
def test_second_derivatives_are_right(name):
    router = registry.create("router", name)
    router.setup(2, 2)
    active = torch.ones(1, 3).double()
    assert torch.autograd.gradgradcheck(
        lambda v: router(DenseVotes(v / 5, active)).poses, signed(1, 2, 3, 2)
    )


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


def test_detach_holds_the_couplings_in_training_only():
    poses, weights = signed(2, 5, 4), signed(5, 4, 3, 6, seed=1)
    quick, full = (registry.create("router", f"dynamic:detach={d}") for d in ("true", "false"))
    routed = full(dense(poses, weights))
    held = squash((routed.couplings.detach()[..., None] * linear_votes(poses, weights)).sum(dim=2))
    same_gradients(quick(unbuilt(poses, weights)).poses, held, (poses, weights), 1e-10)
    same_gradients(quick.eval()(unbuilt(poses, weights)).poses, routed.poses, (poses,), 1e-10)


@pytest.mark.parametrize(("grid", "stride"), [((4, 5), 1), ((5, 6), 2)])
def test_em_equals_the_loops_where_windows_overlap(grid, stride):
    layer = MatrixConvCapsules(2, grid, 3, stride, 0.3, registry.create("router", "em")).double()
    router, matrices = with_random_betas(layer.router), layer.matrices()
    poses, active = signed(1, 16, 2, *grid), noise(1, 2, *grid, seed=2).double().requires_grad_()
    fast_poses, fast_active = layer(poses, active)

    parents = list(itertools.product(*map(range, fast_active.shape[1:])))
    votes = {}
    for (j, y, x), (slot, (k, dy, dx)) in itertools.product(
        parents, enumerate(itertools.product(range(2), range(3), range(3)))
    ):
        child = (k, y * stride + dy, x * stride + dx)
        votes[child, (j, y, x)] = (poses[0, :, *child].reshape(4, 4) @ matrices[slot, j]).flatten()
    activations = {
        child: active[0][child] for child in itertools.product(range(2), *map(range, grid))
    }
    betas = ({p: beta[p[0], 0] for p in parents} for beta in (router.beta_a, router.beta_u))
    mean, activation = reference.em_routing(votes, activations, *betas, VARIANCE_FLOOR)

    inputs = (poses, active, *layer.parameters())
    same_gradients(
        fast_poses[0].flatten(1).T, torch.stack([mean[p] for p in parents]), inputs, 1e-3
    )
    same_gradients(
        fast_active.flatten(), torch.stack([activation[p] for p in parents]), inputs, 1e-3
    )


def test_em_class_capsules_share_matrices_and_add_coordinates():
    centres = torch.tensor([[[0.25, 0.2], [0.25, 0.8]], [[0.75, 0.2], [0.75, 0.8]]])
    layer = MatrixClassCapsules(2, centres, 3, 0.3, registry.create("router", "em")).double()
    router = with_random_betas(layer.router)
    poses, active = signed(1, 16, 2, 2, 2), noise(1, 2, 2, 2, seed=2).double()
    children, votes = list(itertools.product(range(2), repeat=3)), {}
    for (k, y, x), j in itertools.product(children, range(3)):
        added = torch.zeros(4, 4)
        added[:2, 3] = centres[y, x] - 0.5
        vote = poses[0, :, k, y, x].reshape(4, 4) @ layer.matrices()[k, j] + added
        votes[(k, y, x), j] = vote.flatten()
    activations = {child: active[0][child] for child in children}
    mean, activation = reference.em_routing(
        votes, activations, router.beta_a, router.beta_u, VARIANCE_FLOOR
    )
    routed = layer(poses, active)
    same_gradients(routed.poses[0], torch.stack(list(mean.values())), (poses,), 1e-3)
    close(routed.activations[0], torch.cat(list(activation.values())), 1e-4)


@pytest.mark.parametrize("name", registry.available("router"))
@pytest.mark.parametrize(
    ("votes", "activations"),
    [
        (torch.zeros(2, 3, 5, 16), torch.ones(2, 5)),
        (torch.full((2, 3, 5, 16), 300.7), torch.ones(2, 5)),
        (noise(2, 3, 5, 16), torch.zeros(2, 5)),
        (1e4 * noise(2, 3, 5, 16), torch.ones(2, 5)),
    ],
    ids=["zero votes", "identical votes", "zero activations", "huge votes"],
)
def test_routers_stay_finite(name, votes, activations):
    router = registry.create("router", name)
    router.setup(3, 16)
    votes, activations = votes.clone().requires_grad_(), activations.clone().requires_grad_()
    routed = router(DenseVotes(votes, activations))
    (routed.poses.sum() + routed.activations.sum()).backward()
    found = (routed.poses, routed.activations, routed.couplings, votes.grad, activations.grad)
    assert all(tensor.isfinite().all() for tensor in found if tensor is not None)
