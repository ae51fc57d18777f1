"""`trace(routing=True)`, its figures and its maps."""

import math
import statistics

import pytest
import torch
from einops import rearrange
from support import reference
from support.helpers import close, noise
from torch import nn

import capsx
from capsx.core import Architecture, Routed, Router, Trace, Windows
from capsx.toolkit import DenseVotes, RoutingTally, linear_votes, squash

IMAGES = noise(4, 1, 28, 28)


def small(architecture="dr", router=None):
    narrow = {"conv1_types": 3, "conv2_types": 2} if architecture == "em" else {}
    model = capsx.build(
        architecture, (1, 28, 28), 3, None, router, 0, channels=4, types=2, **narrow
    )
    if architecture == "dr":
        model.weights.data *= 40  # so that routing does something
    return model.eval()


class Released(Architecture):
    """As a third party wrote it for the first release: no `routing`, and votes with no poses."""

    def __init__(self, input_shape, num_classes, router):
        super().__init__(input_shape, num_classes)
        self.primary = nn.Conv2d(1, 8, 14, 14)
        self.weights = nn.Parameter(torch.randn(8, 4, num_classes, 5))
        self.router = router()
        self.router.setup(num_classes, 5)

    def trace(self, images, frozen=False):
        primary = squash(rearrange(self.primary(images), "b (k z) h w -> b z k h w", z=4), dim=1)
        poses = rearrange(primary, "b z k h w -> b (k h w) z")
        routed = self.router(DenseVotes(linear_votes(poses, self.weights), poses.norm(dim=-1)))
        return Trace(routed.activations, {"primary": primary}, routed.poses)


class OwnSoftmax(Router):
    def forward(self, votes):
        couplings = votes.agreement(votes.uniform_sum()).softmax(dim=1)
        poses = squash(votes.weighted_sum(couplings))
        return Routed(poses, poses.norm(dim=-1), couplings)


def test_each_iterations_couplings_give_that_iterations_parents():
    model = small()
    assert model.trace(IMAGES).routing == []
    trace = model.trace(IMAGES, routing=True)
    [layer] = trace.routing
    assert torch.equal(trace.scores, model(IMAGES)) and layer.name == "primary to classes"
    assert torch.equal(layer.parents.poses, trace.capsules) and len(layer.iterations) == 3
    close(layer.children.activations, trace.layers["primary"].norm(dim=1).flatten(1))
    votes = linear_votes(layer.children.poses, model.weights)
    for count, couplings in enumerate(layer.iterations, start=1):
        parents = squash(torch.einsum("bij,bjid->bjd", couplings, votes))
        close(parents[0], reference.dynamic_routing(layer.children.poses[0], model.weights, count))


def test_ems_three_layers_join_up_and_each_child_reaches_its_windows():
    trace = small("em").trace(IMAGES, routing=True)
    names = [layer.name for layer in trace.routing]
    assert names == ["primary to conv1", "conv1 to conv2", "conv2 to classes"]
    for below, above in zip(trace.routing, trace.routing[1:], strict=False):
        assert torch.equal(below.parents.activations, above.children.activations)
        assert torch.equal(below.parents.poses, above.children.poses)
    first = trace.routing[0]
    assert (first.children.grid, first.parents.grid) == ((2, 12, 12), (3, 5, 5))
    for child, places in enumerate(first.reach.tolist()):
        row, column = divmod(child % 144, 12)
        expected = {
            parent
            for parent in range(75)
            if 0 <= row - 2 * (parent % 25 // 5) < 3 and 0 <= column - 2 * (parent % 5) < 3
        }
        assert set(places) - {-1} == expected
    for couplings in first.iterations:
        close(couplings.sum(dim=2), (first.parents_reached > 0).float().expand(4, -1))


def test_an_older_architecture_and_router_show_their_routing():
    capsx.register("architecture", "released", Released)
    capsx.register("router", "own-softmax", OwnSoftmax)
    model = capsx.build("released", (1, 28, 28), 3, router="own-softmax", seed=0)
    [layer] = model.trace(IMAGES, routing=True).routing
    votes = linear_votes(layer.children.poses, model.weights)
    close(layer.couplings, torch.einsum("bjid,bjd->bij", votes, votes.sum(2) / 3).softmax(dim=2))
    assert layer.children.grid == (2, 2, 2)
    with pytest.raises(capsx.NotApplicable, match="do not come from Votes.normalise"):
        model.scores_without_routing(IMAGES)
    for router in ("self", "attention"):
        with pytest.raises(capsx.NotApplicable, match="setup_children"):
            capsx.build("released", (1, 28, 28), 3, router=router)


def test_a_model_with_no_router_shows_the_couplings_of_its_trace():
    class Inline(Architecture):
        def trace(self, images, frozen=False):
            return Trace(scores, {"primary": primary}, None, {"primary": couplings})

    scores, primary, couplings = noise(4, 3), noise(4, 5, 2, 3, 3), noise(4, 3, 2, 3, 3).softmax(1)
    [layer] = Inline((1, 28, 28), 3).trace(IMAGES, routing=True).routing
    close(layer.couplings[1, 9 + 3 + 2], couplings[1, :, 1, 1, 2])
    close(layer.children.poses[1, 9 + 3 + 2], primary[1, :, 1, 1, 2])


@pytest.mark.parametrize("competing", [False, True])
def test_windows_whose_votes_have_no_children(competing):
    class Windowed(Architecture):
        def trace(self, images, frozen=False):
            windows = Windows(torch.tensor([[0, 1, 2], [3, 4, 5]]), 6) if competing else None
            self.routed = OwnSoftmax()(DenseVotes(noise(8, 2, 3, 4), active.view(8, 3), windows))
            return Trace(self.routed.activations.reshape(4, 4))

    model, active = Windowed((1, 28, 28), 4), noise(4, 6, seed=1)
    [layer] = model.trace(IMAGES, routing=True).routing
    # The second window's last child, in the second image, and the parent of the second type there.
    assert layer.children.activations[1, 5] == active[1, 5]
    assert reference.couplings_of(layer, 1)[5, 3] == model.routed.couplings[3, 1, 2]
    assert layer.parents.activations[1, 3] == model.routed.activations[3, 1]


@pytest.mark.parametrize("architecture", ["dr", "em"])
def test_without_routing_dynamic_is_uniform(architecture):
    model, uniform = small(architecture, "dynamic"), small(architecture, "uniform")
    close(model.scores_without_routing(IMAGES), uniform(IMAGES))
    assert not torch.equal(model(IMAGES), uniform(IMAGES))


@pytest.mark.parametrize(("architecture", "index"), [("dr", 0), ("em", 0), ("em", 1), ("em", 2)])
def test_the_figures_equal_the_loops(architecture, index):
    model, tally = (
        small(architecture, "attention" if architecture == "em" else None),
        RoutingTally(),
    )
    lengths = noise(4, 400) ** 0.3 * (torch.arange(400) % 5 > 0)
    for rows in (slice(0, 3), slice(3, 4), slice(0, 4)):
        layer = model.trace(IMAGES[rows], routing=True).routing[index]
        layer.children.activations = lengths[rows, : len(layer.reach)]
        if rows != slice(0, 4):
            tally.add(layer)
    couplings = [reference.couplings_of(layer, image) for image in range(4)]
    reach = {}
    for child, parent in couplings[0]:
        reach.setdefault(child, []).append(parent)
    tree = [
        1 + sum(c[i, j] * math.log(c[i, j] + 1e-300) for j in parents) / math.log(len(parents))
        for c in couplings
        for i, parents in reach.items()
    ]
    dynamics = [
        statistics.pstdev(c[i, j] for c in couplings) / math.sqrt((1 - 1 / len(js)) / len(js))
        for i, js in reach.items()
        for j in js
    ]
    of_children = [lengths[:, i].tolist() for i in reach]
    dead = [statistics.mean(x) <= 0.01 and statistics.pstdev(x) <= 0.01 for x in of_children]
    saturated = [length > 0.9 for x in of_children for length in x]
    expected = map(statistics.mean, (tree, dynamics, dead, saturated))
    figures = tally.figures()
    found = [figures.tree_score, figures.dynamics, figures.dead, figures.saturated]
    assert found == pytest.approx(list(expected), 1e-3, 1e-6)


def test_one_hot_couplings_that_follow_the_image_score_one_and_uniform_ones_zero():
    [layer] = small(router="uniform").trace(noise(3, 1, 28, 28), routing=True).routing
    for couplings, expected in [(layer.couplings, 0), (torch.eye(3)[:, None].expand(3, 72, 3), 1)]:
        layer.iterations, tally = [couplings], RoutingTally()
        tally.add(layer)
        figures = tally.figures()
        assert (figures.tree_score, figures.dynamics) == pytest.approx((expected,) * 2, abs=1e-6)


@pytest.mark.parametrize(
    ("architecture", "index", "options"),
    [
        ("dr", 0, {}),
        ("dr", 0, {"class_specific": True}),
        ("em", 2, {"class_specific": True}),
        ("em", 0, {"layer": "primary"}),
    ],
)
def test_routing_map_equals_the_loops(architecture, index, options):
    model = small(architecture)
    layer = model.trace(IMAGES, routing=True).routing[index]
    _, height, width = layer.children.grid
    cells = torch.zeros(height * width)
    for (child, parent), coupling in reference.couplings_of(layer, 1).items():
        if parent == 2 or "class_specific" not in options:
            cells[child % len(cells)] += coupling * layer.parents.activations[1, parent].item()
    result = capsx.explain(model, IMAGES, "routing-map", target=2, **options)
    close(result.raw[1], reference.upsample(cells.view(height, width), (28, 28)))


def test_routing_map_says_where_it_does_not_apply():
    with pytest.raises(capsx.NotApplicable, match="not the class capsules"):
        capsx.explain(small("em"), IMAGES, "routing-map:layer=primary,class_specific=true")
    with pytest.raises(capsx.NotApplicable, match="on a grid"):
        capsx.explain(small("efficient"), IMAGES, "routing-map")


def test_type_map_is_one_types_lengths_or_activations():
    dr, em = small(), small("em")
    lengths = dr.trace(IMAGES).layers["primary"].norm(dim=1)
    for model, grids in [
        (dr, lengths),
        (em, em.primary_activations(em.features(IMAGES)).sigmoid()),
    ]:
        result = capsx.explain(model, IMAGES, "type-map", type=1)
        close(result.raw[2], reference.upsample(grids[2, 1], (28, 28)))
    with pytest.raises(capsx.CapsxError, match="type"):
        capsx.explain(dr, IMAGES, "type-map", type=2)
