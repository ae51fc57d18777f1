import pytest
import torch
from support import reference
from support.gradients import dense, same_gradients, signed, unbuilt
from support.helpers import close, noise

from capsx import registry
from capsx.core import Capsules, ChildLayout
from capsx.kernels import factored
from capsx.toolkit import DenseVotes, linear_votes, squash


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


def test_detach_holds_the_couplings_in_training_only():
    poses, weights = signed(2, 5, 4), signed(5, 4, 3, 6, seed=1)
    quick, full = (registry.create("router", f"dynamic:detach={d}") for d in ("true", "false"))
    routed = full(dense(poses, weights))
    held = squash((routed.couplings.detach()[..., None] * linear_votes(poses, weights)).sum(dim=2))
    same_gradients(quick(unbuilt(poses, weights)).poses, held, (poses, weights), 1e-10)
    same_gradients(quick.eval()(unbuilt(poses, weights)).poses, routed.poses, (poses,), 1e-10)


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
    router.setup_children(ChildLayout(dim=4, groups=5))
    votes, activations = votes.clone().requires_grad_(), activations.clone().requires_grad_()
    routed = router(DenseVotes(votes, activations, children=Capsules(noise(2, 5, 4), activations)))
    (routed.poses.sum() + routed.activations.sum()).backward()
    found = (routed.poses, routed.activations, routed.couplings, votes.grad, activations.grad)
    assert all(tensor.isfinite().all() for tensor in found if tensor is not None)
