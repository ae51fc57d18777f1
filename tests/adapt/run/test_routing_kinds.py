"""Each kind of coupling, and layers that cannot be read, against what each network computed."""

from functools import partial

import pytest
import torch
from einops import rearrange
from support import foreign, foreign_couplings, foreign_routing
from support.foreign_couplings import CHILDREN, GRID, IMAGES
from support.foreign_kinds import (
    GATES,
    SOFTMAXES,
    UNREADABLE,
    ActivationsAlone,
    AttentionToChildren,
    Coupled,
    FirstByConvolution,
    FirstWithNoVotes,
    OneUnreadable,
    SelfRoutedVotes,
    TwoHeads,
    TwoSelfRouted,
    WithBackground,
)
from support.helpers import close, noise
from torch.nn import functional as F

import capsx
from capsx.adapt.detect.routing import pairs
from capsx.adapt.findings import Finding
from capsx.toolkit import RoutingTally

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")

BY_TYPE = rearrange(torch.arange(CHILDREN), "(h w k) -> (k h w)", h=GRID, w=GRID)
OTHERS = noise(5, 1, 12, 12, seed=3) ** 3
KINDS = {2: "shares over parents", 1: "shares over children"}


def wrapped(make, *arguments):
    torch.manual_seed(0)
    network = make(*arguments).eval()
    return network, capsx.wrap(network, IMAGES, verbose=False)


def checked_layers(network, model, read=slice(None)):
    """The layers, once their values are known to be those that the network noted."""
    for images in (OTHERS[:1], OTHERS):
        layers = model.trace(images, routing=True).routing
        network(images)
        assert len(layers) == len(network.noted[read]), model.found["routing"]
        for layer, noted in zip(layers, network.noted[read], strict=True):
            order = BY_TYPE if layer.children.grid else slice(None)
            close(torch.stack(layer.iterations), torch.stack(noted.iterations)[:, :, order])
            close(layer.children.poses, noted.children[:, order])
            close(layer.children.activations, noted.activations[:, order])
            close(layer.parents.activations, noted.parent_activations)
            assert (layer.parents.poses is None) == (noted.parents is None)
            assert layer.kind in model.found["routing"]
    return layers


def check_switched_off(network, model):
    network.uniform = True
    network(OTHERS)
    close(model.scores_without_routing(OTHERS), network.noted[-1].parent_activations)


def check_couplings_are_held(network, model):
    """Holding them by hand as well must change no gradient."""
    gradients = []
    for model.module.held in (False, True):
        pixels = OTHERS.clone().requires_grad_()
        gradients += torch.autograd.grad(model.trace(pixels, frozen=True).scores.sum(), pixels)
    close(*gradients)
    assert model.vote_sum.exact


def figures(layer):
    tally = RoutingTally()
    tally.add(layer)
    return tally.figures()


@pytest.mark.parametrize("axis", KINDS)
@pytest.mark.parametrize("spelling", SOFTMAXES)
def test_a_softmax_is_read_and_held_however_it_is_written(spelling, axis):
    network, model = wrapped(Coupled, partial(SOFTMAXES[spelling], axis=axis))
    [layer] = checked_layers(network, model)
    assert (layer.kind, layer.unread) == (KINDS[axis], ())
    assert (figures(layer).tree_score is None) == (axis == 1)
    if spelling != "powers of 2":
        assert (Finding.SOFTMAX_AXIS in model.findings) == (axis == 1)
    check_couplings_are_held(network, model)
    check_switched_off(network, model)
    close(layer.uniform_couplings(), network.noted[0].iterations[-1][0])


@pytest.mark.parametrize("spelling", GATES)
def test_gates_are_read_and_held_but_not_switched_off(spelling):
    network, model = wrapped(Coupled, GATES[spelling])
    [layer] = checked_layers(network, model)
    assert layer.kind == figures(layer).kind == "independent gates"
    assert figures(layer).tree_score is None
    check_couplings_are_held(network, model)
    with pytest.raises(capsx.NotApplicable, match="no uniform value"):
        model.scores_without_routing(OTHERS)


@pytest.mark.parametrize(
    ("couple", "kind"),
    [
        (partial(torch.softmax, dim=2), KINDS[2]),
        (partial(torch.softmax, dim=1), KINDS[1]),
        (torch.sigmoid, "independent gates"),
    ],
)
def test_self_routing_of_votes(couple, kind):
    network, model = wrapped(SelfRoutedVotes, couple)
    assert checked_layers(network, model)[0].kind == kind
    assert "self-routing" in model.found["routing"]


@pytest.mark.parametrize(
    "make",
    [
        *(partial(ActivationsAlone, how) for how in ("sum", "matmul", "parents first", "reversed")),
        partial(ActivationsAlone, classes=CHILDREN),
        TwoSelfRouted,
    ],
)
def test_self_routing_of_activations_alone(make):
    network, model = wrapped(make)
    layers = checked_layers(network, model)
    assert {layer.kind for layer in layers} == {KINDS[2]}
    assert layers[0].children.grid and layers[-1].name.endswith("to classes")
    check_switched_off(network, model)


def test_layers_of_one_network_may_differ_in_kind():
    network, model = wrapped(foreign_couplings.SigmoidThenSoftmax)
    kinds = [layer.kind for layer in checked_layers(network, model)]
    assert kinds == ["independent gates", KINDS[2]]


@pytest.mark.parametrize(
    ("file", "name"),
    [
        (foreign, "ScrambledParallel"),
        (foreign_routing, "OverChildrenFlattened"),
        (foreign_routing, "DividedBySum"),
        (foreign_couplings, "FaintSquareOverChildren"),
    ],
)
def test_shares_over_children_are_not_taken_for_a_tree(file, name):
    torch.manual_seed(0)
    model = capsx.wrap(getattr(file, name)(), file.IMAGES, verbose=False)
    [layer] = model.trace(file.IMAGES, routing=True).routing
    close(layer.couplings.sum(dim=1), torch.ones_like(layer.parents.activations))
    assert layer.kind == KINDS[1] and figures(layer).tree_score is None


def check_one_is_unread(model, layer):
    [reason] = layer.unread
    assert reason in model.found["routing"]
    with pytest.raises(capsx.NotApplicable, match="would still route"):
        model.scores_without_routing(OTHERS)


@pytest.mark.parametrize("unreadable", [0, 1])
@pytest.mark.parametrize("weights", UNREADABLE)
def test_an_unread_layer_hides_no_other(weights, unreadable):
    network, model = wrapped(OneUnreadable, UNREADABLE[weights], unreadable)
    [layer] = checked_layers(network, model, slice(1 - unreadable, 2 - unreadable))
    check_one_is_unread(model, layer)
    with pytest.raises(capsx.NotApplicable, match="not the class capsules|Not read"):
        capsx.explain(model, OTHERS, "routing-map", class_specific=True)


@pytest.mark.parametrize(
    "make",
    [
        FirstWithNoVotes,
        partial(FirstByConvolution, partial(torch.softmax, dim=2)),
        partial(FirstByConvolution, torch.sigmoid),
        partial(FirstByConvolution, UNREADABLE["tanh"]),
    ],
)
def test_a_layer_with_no_separate_votes_is_named(make):
    network, model = wrapped(make)
    check_one_is_unread(model, *checked_layers(network, model))


def test_attention_that_only_scales_children_is_no_unread_layer():
    check_switched_off(*wrapped(AttentionToChildren))


def test_a_background_capsule_is_a_parent_too():
    network, model = wrapped(WithBackground)
    assert checked_layers(network, model)[0].couplings.shape[2] == model.num_classes + 1


def test_routing_map_adds_up_the_heads_that_share_their_children():
    network, model = wrapped(TwoHeads)
    checked_layers(network, model)
    sent = sum(each.iterations[-1] @ each.parent_activations[..., None] for each in network.noted)
    cells = sent.view(-1, 1, GRID, GRID, 2).sum(dim=-1)
    expected = F.interpolate(cells, size=12, mode="bilinear")[:, 0]
    close(capsx.explain(model, OTHERS, "routing-map").raw, expected)


def test_couplings_that_do_not_give_the_parents_are_rejected(monkeypatch):
    places = pairs._places
    monkeypatch.setattr(pairs, "_places", lambda *given: places(*given).roll(1, dims=1))
    assert "do not give its parents" in wrapped(foreign_couplings.ChildrenFirst)[1].lacks["routing"]


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (partial(Coupled, torch.sigmoid), "independent gates"),
        (partial(Coupled, partial(torch.softmax, dim=1)), KINDS[1]),
        (partial(OneUnreadable, UNREADABLE["leaky"], 0), "Not read, and so left out"),
        (ActivationsAlone, KINDS[2]),
    ],
)
def test_the_page_says_the_kind_and_what_was_not_read(make, said, tmp_path):
    _, model = wrapped(make)
    data = noise(12, 1, 12, 12), torch.arange(12) % 6
    capsx.inspect(model, data, analyses=["routing"], out=tmp_path)
    [page] = tmp_path.glob("*.html")
    assert said in page.read_text()
