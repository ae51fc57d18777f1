import itertools

import pytest
import torch
from support import reference
from support.gradients import same_gradients, signed
from support.helpers import close, noise

from capsx import registry
from capsx.plugins.routers.em import VARIANCE_FLOOR
from capsx.toolkit import (
    MatrixClassCapsules,
    MatrixConvCapsules,
)


def with_random_betas(router):
    router.beta_a.data = 100 * signed(*router.beta_a.shape, seed=5).detach()
    router.beta_u.data = 1 + signed(*router.beta_u.shape, seed=6).detach()
    return router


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
