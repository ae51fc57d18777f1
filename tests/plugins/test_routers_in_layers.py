"""The routers that read more than the votes, in dense, shared and convolutional layers."""

import itertools

import pytest
import torch
from support import reference
from support.gradients import same_gradients, signed
from support.helpers import close, noise

import capsx
from capsx import registry
from capsx.core import Architecture, Trace
from capsx.toolkit import MatrixClassCapsules, MatrixConvCapsules

IMAGES, TYPES, PARENT_TYPES, GRID = 3, 2, 3, (3, 4)
CELLS = list(itertools.product(range(TYPES), *map(range, GRID)))


class OneLayer(Architecture):
    """Routes the capsules that it is given in the place of images."""

    def __init__(self, router, convolutional):
        super().__init__((1, 1, 1), PARENT_TYPES)
        self.convolutional, router = convolutional, registry.create("router", router)
        if convolutional:
            self.layer = MatrixConvCapsules(TYPES, GRID, PARENT_TYPES, 1, 0.5, router)
        else:
            self.layer = MatrixClassCapsules(
                TYPES, torch.zeros(*GRID, 2), PARENT_TYPES, 0.5, router
            )
        self.double()
        for seed, weights in enumerate(self.parameters()):
            weights.data = signed(*weights.shape, seed=seed + 3).detach()

    def trace(self, capsules, frozen=False):
        found = self.layer(*capsules)
        return Trace(found[1].flatten(1) if self.convolutional else found.activations)

    def links(self):
        """For each child and parent, the row of the weights that they use, and the parent's type."""
        if not self.convolutional:
            return {
                (i, j): (k, j) for i, (k, _, _) in enumerate(CELLS) for j in range(PARENT_TYPES)
            }
        return {
            (i, 2 * kind + left): (9 * k + 3 * y + x - left, kind)
            for i, (k, y, x) in enumerate(CELLS)
            for kind, left in itertools.product(range(PARENT_TYPES), range(2))
            if 0 <= x - left < 3
        }


def by_loops(name, model, poses, activations):
    """One image's parents and couplings."""
    router, links, matrices = model.layer.router, model.links(), model.layer.matrices()
    children = [poses[:, k, y, x] for k, y, x in CELLS]
    active = activations.flatten()
    votes = {
        (i, j): (children[i].view(4, 4) @ matrices[at]).flatten() for (i, j), at in links.items()
    }

    def shared(weights):
        return {link: weights[kind, ..., row] for link, (row, kind) in links.items()}

    if name == "attention":
        return reference.attention_routing(votes, shared(router.prior))
    if name == "self":
        return reference.self_routing(
            votes, children, active, shared(router.weights), shared(router.bias)
        )
    positions = 2 if model.convolutional else 1
    parents = range(PARENT_TYPES * positions)
    betas = (beta.repeat_interleave(positions) for beta in (router.beta_a, router.beta_u))
    neighbours = {j: parents[j % positions :: positions] for j in parents}
    return reference.variational_routing(votes, active, *betas, neighbours)


def batch_normalised(values):
    """Over the images and positions of each parent type."""
    by_type = values.unflatten(1, (PARENT_TYPES, -1))
    variance, mean = torch.var_mean(by_type, dim=(0, 2), keepdim=True, correction=0)
    return ((by_type - mean) / (variance + 1e-5).sqrt()).flatten(1, 2)


@pytest.mark.parametrize("convolutional", [False, True])
@pytest.mark.parametrize("name", ["attention", "self", "variational"])
def test_it_equals_the_loops_in_value_and_gradient(name, convolutional):
    model, poses = OneLayer(name, convolutional), signed(IMAGES, 16, TYPES, *GRID)
    activations = noise(IMAGES, TYPES, *GRID, seed=1).double()
    [layer] = model.trace((poses, activations), routing=True).routing
    slow = [by_loops(name, model, *image) for image in zip(poses, activations, strict=True)]
    parents, active = (
        torch.stack([torch.stack(list(image[part].values())) for image in slow]) for part in (0, 1)
    )
    if name == "variational":
        parents, active = batch_normalised(parents), batch_normalised(active).sigmoid()
    same_gradients(layer.parents.poses, parents, (poses,), 1e-7)
    same_gradients(layer.parents.activations, active, (poses,), 1e-7)
    for image, (_, _, couplings) in enumerate(slow):
        expected = {link: coupling.item() for link, coupling in couplings.items()}
        assert reference.couplings_of(layer, image) == pytest.approx(expected, abs=1e-8)


def test_variational_trains_on_a_last_batch_of_one_image():
    model = capsx.build("dr", (1, 28, 28), 10, router="variational", seed=0, channels=4, types=2)
    image = noise(1, 1, 28, 28)
    close(model.train()(image), model.eval()(image))


def test_backbone_shares_a_routers_weights_over_positions():
    model = capsx.build("backbone", (1, 96, 96), 3, "tiny", "self", seed=0).eval()
    model.router.weights.data = noise(3, 8, 4)
    [layer] = model.trace(noise(2, 1, 96, 96), routing=True).routing
    by_type = layer.children.poses.unflatten(1, (4, -1))
    logits = torch.einsum("jzk,bknz->bknj", model.router.weights, by_type)
    close(layer.couplings, logits.flatten(1, 2).softmax(dim=-1))
