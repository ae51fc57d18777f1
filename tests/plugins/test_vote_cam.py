import pytest
import torch
from support import foreign_trunks as trunks
from support.helpers import close, noise
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torchvision.models import resnet

import capsx
from capsx.core import Architecture, NotApplicable, Trace, freezing, hold
from capsx.plugins.explainers.vote_cam import last_of_each_resolution
from capsx.toolkit import trunk_grids
from capsx.toolkit.cells.aiming import offsets_of
from capsx.toolkit.cells.measuring import cell_places

IMAGES = noise(3, 3, 64, 64)
TARGETS = [1, 4, 0]


def by_hand(activations, explained, model):
    """One image's map, from (1, C, h, w) activations, the trunk's last one first."""
    gradients, factors = torch.autograd.grad(explained, activations), []
    for step, (values, gradient) in enumerate(zip(activations, gradients, strict=True)):
        terms = (values * (gradient.relu() if step else gradient)).sum(dim=1, keepdim=True)
        positive = enlarged(terms.detach(), model, step)[0].relu()
        if positive.max() > 0:
            factors.append(positive / positive.max())
    return torch.stack(factors).prod(dim=0) if factors else torch.zeros(model.input_shape[1:])


def enlarged(terms, model, step):
    return sampled(terms.relu(), model, step).relu() - sampled((-terms).relu(), model, step).relu()


def sampled(terms, model, step):
    """By torch's bicubic sampling, about the centres that were measured."""
    grids = last_of_each_resolution(trunk_grids(model))[:3]
    places = dict(zip(grids, cell_places(model, grids), strict=True))
    centres = places[grids[step]].moved(offsets_of(model, places)[step]).centred.centres()
    if step:
        taps = torch.tensor([-1, 4, 10, 4, -1]) / 16
        terms = F.conv2d(F.pad(terms, [2] * 4, mode="reflect"), taps.outer(taps)[None, None])
    axes = zip(model.input_shape[1:], centres.first, centres.step, terms.shape[2:], strict=True)
    rows, columns = (
        (2 * (torch.arange(pixels) - first) / stride / (cells - 1) - 1).clamp(-1, 1)
        for pixels, first, stride, cells in axes
    )
    wanted = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1)
    wanted = wanted.expand(len(terms), -1, -1, -1)
    return F.grid_sample(terms, wanted, "bicubic", "border", align_corners=True)[:, 0]


def held_squash(vectors):
    length = vectors.detach().norm(dim=-1, keepdim=True)
    return vectors * length / (1 + length**2)


def held_lengths(network, grid):
    """`CapsulesOnTrunk` from its trunk's output on, with the couplings and gains held."""
    channels = network.primary(grid).unflatten(1, (trunks.TYPES, trunks.DIM)).movedim(2, -1)
    votes = torch.einsum("ijdz,biz->bijd", network.transforms, held_squash(channels).flatten(1, 3))
    logits = torch.zeros(votes.shape[:3])
    for _ in range(3):
        parents = held_squash((logits.softmax(2).detach()[..., None] * votes).sum(1))
        logits = logits + (votes * parents[:, None]).sum(-1)
    return parents.norm(dim=-1)


def reference(model, network, names, against=None):
    """The maps of `IMAGES`, one by one, from the outputs of the trunk's modules of these names."""
    maps = []
    for image, target in zip(IMAGES, TARGETS, strict=True):
        seen = []
        hooks = [
            network.trunk.get_submodule(name).register_forward_hook(
                lambda _, __, output, seen=seen: seen.insert(0, output)
            )
            for name in names
        ]
        scores = held_lengths(network, network.trunk(image[None]))[0]
        for hook in hooks:
            hook.remove()
        explained = scores[target] - (0 if against is None else scores[against])
        maps.append(by_hand(seen, explained, model))
    return torch.stack(maps)


def on_trunk(make, kind=trunks.CapsulesOnTrunk):
    torch.manual_seed(0)
    return trunks.settled(kind(make(), 64), IMAGES)


def wrapped(network):
    return capsx.wrap(network, IMAGES, verbose=False)


def bottleneck_resnet():
    """Its blocks have activations at the finer resolution on one branch, which must not count."""

    def block(channels, width):
        shortcut = nn.Conv2d(channels, 4 * width, 1, stride=2)
        return resnet.Bottleneck(channels, width, 2, shortcut)

    return nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), block(8, 4), block(16, 4), block(16, 8))


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (trunks.small_resnet, ["4", "5", "6"]),
        (bottleneck_resnet, ["1", "2", "3"]),
        (trunks.small_vgg, ["11", "14", "15"]),
        (trunks.small_densenet, ["transition1.relu", "transition2.relu", "norm5"]),
        (trunks.small_efficientnet, ["3.0.block.0", "4.0.block.0", "5"]),
    ],
)
def test_it_finds_a_wrapped_trunks_layers_and_equals_the_reference(make, names):
    network = on_trunk(make)
    model = wrapped(network)
    result = capsx.explain(model, IMAGES, "vote-cam", TARGETS)
    assert result.details["held"] and not result.degenerate.any()
    close(result.raw, reference(model, network, names), 2e-3)


def test_against_subtracts_the_other_score_before_the_rectifiers():
    network = on_trunk(trunks.small_resnet)
    model = wrapped(network)
    result = capsx.explain(model, IMAGES, "vote-cam", TARGETS, against=2)
    close(result.raw, reference(model, network, ["4", "5", "6"], against=2), 2e-3)
    assert result.details["layers"] == "trunk (4 x 4), trunk.5 (8 x 8), trunk.4 (16 x 16)"


class Checkpointed(trunks.CapsulesOnTrunk):
    def capsules(self, x):
        x = x.contiguous(memory_format=torch.channels_last)
        for stage in self.trunk:
            x = checkpoint(stage, x, use_reentrant=False)
        return self.from_grid(x)

    def from_grid(self, grid):
        channels = self.primary(grid).unflatten(1, (trunks.TYPES, trunks.DIM))
        return trunks.squash(channels.movedim(2, -1))


class Detached(Checkpointed):
    def capsules(self, x):
        return self.from_grid(self.trunk(x).detach())


class WithSideBranch(Checkpointed):
    def capsules(self, x):
        early = self.trunk[:6](x)
        grid = self.trunk[6](early)
        self.unused = F.conv2d(early, torch.ones(2, 128, 3, 3)).relu()
        return self.from_grid(grid)


@pytest.mark.parametrize("kind", [Checkpointed, Detached, WithSideBranch])
def test_how_the_trunk_is_run_does_not_change_the_map(kind):
    network = on_trunk(trunks.small_resnet, kind)
    model = wrapped(network)
    found = capsx.explain(model, IMAGES, "vote-cam", TARGETS).raw
    close(found, reference(model, network, ["4", "5", "6"]), 2e-3)


@pytest.mark.parametrize("architecture", ["dr", "dr-conv", "dr-tra", "em"])
def test_a_trunk_of_one_resolution_has_the_cells_terms_alone(architecture):
    model = capsx.build(architecture, (1, 28, 28), 4, seed=0, channels=4, types=2).eval()
    image, seen = noise(1, 1, 28, 28), []
    with model.features.register_forward_hook(lambda _, __, output: seen.append(output)):
        scores = model.trace(image, frozen=architecture != "em").scores
    expected = by_hand(seen, scores[0, 2], model)
    close(capsx.explain(model, image, "vote-cam", 2).raw[0], expected, 1e-3)


@pytest.mark.parametrize("architecture", ["backbone", "cnn"])
def test_a_timm_trunk_equals_the_reference(architecture):
    model = capsx.build(architecture, (3, 96, 128), 3, preset="tiny", seed=0).eval()
    image, seen, network = noise(1, 3, 96, 128), [], model.trunk.network
    for stage in (network.layer2, network.layer3, network.layer4):
        stage.register_forward_hook(lambda _, __, output: seen.insert(0, output))
    scores = model.trace(image, frozen=architecture == "backbone").scores
    expected = by_hand(seen[:], scores[0, 1], model)
    close(capsx.explain(model, image, "vote-cam", 1).raw[0], expected, 1e-3)


class Functional(Architecture):
    """A third party's network, with no module for its activations and no capsule layer."""

    provides = frozenset({"frozen"})

    def __init__(self):
        super().__init__((1, 16, 16), 3)
        self.first, self.second = nn.Conv2d(1, 4, 3, padding=1), nn.Conv2d(4, 6, 3, 2)
        self.head = nn.Linear(6, 3)

    def trace(self, images, frozen=False):
        fine = F.relu(self.first(images), inplace=True)
        coarse = self.second(F.pad(fine, (0, 1, 0, 1))).relu_()
        self.seen = [coarse, fine]
        with freezing(frozen):
            logits = self.head(coarse.mean(dim=(2, 3)))
            return Trace(logits.exp() / hold(logits.exp().sum(dim=1, keepdim=True)))


def test_functional_activations_count_but_padding_and_the_image_do_not():
    torch.manual_seed(0)
    model, image = Functional(), noise(1, 1, 16, 16)
    scores = model(image)
    expected = by_hand(model.seen, scores[0, 1], model)
    result = capsx.explain(model, image, "vote-cam", 1)
    assert not result.details["held"]
    close(result.raw[0], expected, 1e-3)


def test_a_layer_with_no_positive_part_is_skipped():
    torch.manual_seed(0)
    model, image = Functional(), noise(1, 1, 16, 16)
    with torch.no_grad():
        model.head.weight[:] = torch.tensor([0.01, 0.0, 0.0])[:, None]
        model.second.weight.abs_().neg_()
        model.second.bias.fill_(5)
    scores = model(image)
    expected = by_hand(model.seen[:1], scores[0, 0], model)
    close(capsx.explain(model, image, "vote-cam", 0).raw[0], expected, 1e-3)
    assert expected.max() == 1


def test_it_takes_one_pass_and_builds_no_graph_before_its_first_layer():
    model = capsx.build("backbone", (3, 96, 96), 3, preset="tiny", frozen=False, seed=0)
    images, network = noise(2, 3, 96, 96), model.trunk.network
    capsx.explain(model, images, "vote-cam")
    in_graph, backward = [], []

    def note(_, __, output):
        in_graph.append(output.requires_grad)
        if output.requires_grad:
            output.register_hook(backward.append)

    network.layer1.register_forward_hook(note)
    network.layer4.register_forward_hook(note)
    capsx.explain(model, images, "vote-cam")
    assert in_graph == [False, True] and len(backward) == 1
    assert all(weights.requires_grad and weights.grad is None for weights in model.parameters())


def test_a_trunk_that_is_changed_is_looked_at_again():
    model = capsx.build("dr", (1, 28, 28), 4, seed=0, channels=4, types=2)
    before = len(trunk_grids(model))
    model.features.append(nn.Conv2d(4, 4, 1))
    assert len(trunk_grids(model)) == before + 1


def test_a_model_with_no_grid_is_refused():
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 3), nn.Softmax(1))
    images = noise(2, 1, 8, 8)
    with pytest.raises(NotApplicable, match="no grid of features"):
        capsx.explain(capsx.wrap(network, images, verbose=False), images, "vote-cam")


def test_raw_keeps_the_order_of_the_cells_that_speak_against_the_class():
    network = on_trunk(trunks.small_resnet)
    model = wrapped(network)
    result = capsx.explain(model, IMAGES, "vote-cam", TARGETS, against=2)
    grid = network.trunk(IMAGES)
    scores = held_lengths(network, grid)
    (gradient,) = torch.autograd.grad((scores[range(3), TARGETS] - scores[:, 2]).sum(), grid)
    cells = (grid * gradient).sum(dim=1, keepdim=True).detach()
    terms = enlarged(cells, model, 0)
    against = terms.clamp(max=0) / terms.abs().amax(dim=(1, 2), keepdim=True)
    assert against.min() < -0.1 and result.maps[against < -0.01].max() == 0
    close(result.raw.clamp(max=0) * 1e7, against, 2e-3)
