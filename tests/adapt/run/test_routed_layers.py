"""`trace(routing=True)` of wrapped networks, against what each network itself computed."""

import copy
import pickle

import pytest
import torch
from einops import rearrange
from support import foreign, foreign_couplings, foreign_primary, foreign_routing
from support.foreign_couplings import CHILDREN, GRID, IMAGES, TYPES
from support.foreign_truth import run_alone
from support.helpers import close, noise

import capsx
from capsx.adapt.detect.routing import routed_layers

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")

#: Where each child, by type, row and column, is in a network that has them by row, column and type.
BY_TYPE = rearrange(torch.arange(CHILDREN), "(h w k) -> (k h w)", h=GRID, w=GRID)
OTHER_IMAGES = noise(5, 1, 12, 12, seed=3) ** 3


def wrapped(name, **hints):
    network = foreign_couplings.make(name)
    if name == "SelfRouting":  # its poses do not decide its scores
        hints = {"scores": 1, "capsules": 0}
    return network, capsx.wrap(network, IMAGES, verbose=False, **hints)


def noted_alone(network, image):
    """The network's own layers and scores for one image, in a batch of four copies."""
    output = network(image.expand(4, -1, -1, -1).contiguous())
    return network.noted, output[1][0] if isinstance(output, tuple) else output[0].norm(dim=-1)


def check_layer(layer, row, noted, order):
    assert len(layer.iterations) == len(noted.iterations)
    for found, expected in zip(layer.iterations, noted.iterations, strict=True):
        close(found[row], expected[0, order])
    close(layer.children.poses[row], noted.children[0, order])
    close(layer.children.activations[row], noted.activations[0, order])
    close(layer.parents.poses[row], noted.parents[0])
    close(layer.parents.activations[row], noted.parent_activations[0])
    assert (layer.reach == torch.arange(layer.couplings.shape[2])).all()


def check_lined_up(trace):
    children = trace.routing[0].children
    assert (children.layer, children.grid) == ("primary", trace.layers["primary"].shape[2:])
    close(children.poses, rearrange(trace.layers["primary"], "b z k h w -> b (k h w) z"))


DENSE = [
    *("ChildrenFirst", "ParentsFirst", "Square", "SharedLogits", "CopiesOverDimensions"),
    *("LearntPrior", "LogSoftmax", "ClassesReversed", "AttentionWithPrior", "VotesTimesPresence"),
    *("TwoLayers", "TwoLayersOfFourImages", "EM", "SelfRouting", "VotesInEachRound"),
]


@pytest.mark.parametrize("name", DENSE)
def test_each_layer_is_the_networks_own(name):
    network, model = wrapped(name)
    assert "routing" in model.capabilities, model.lacks
    for images in (OTHER_IMAGES, OTHER_IMAGES[:1]):
        trace = model.trace(images, routing=True)
        close(trace.scores, model(images))
        assert trace.routing[0].children.grid == (TYPES, GRID, GRID)
        for row, image in enumerate(images):
            noted, _ = noted_alone(network, image)
            assert len(trace.routing) == len(noted)
            check_layer(trace.routing[0], row, noted[0], BY_TYPE)
            for layer, own in zip(trace.routing[1:], noted[1:], strict=True):
                check_layer(layer, row, own, slice(None))
    check_lined_up(trace)
    assert trace.routing[-1].couplings.std() > 0.01


@pytest.mark.parametrize("name", [*DENSE, "ConvolutionalEM"])
def test_routing_is_switched_off_as_the_network_would_do_it(name):
    network, model = wrapped(name)
    network.uniform = True
    expected = torch.stack([noted_alone(network, image)[1] for image in OTHER_IMAGES])
    close(model.scores_without_routing(OTHER_IMAGES), expected)
    assert (model(OTHER_IMAGES) - expected).abs().max() > 1e-3


def test_a_convolutional_layer_has_a_child_for_each_capsule_and_window():
    network, model = wrapped("ConvolutionalEM")
    first, second = model.trace(OTHER_IMAGES[:2], routing=True).routing
    assert first.children.grid is None and first.couplings.shape == (2, 4 * 4 * TYPES, 3)
    for row in range(2):
        (windows, classes), _ = noted_alone(network, OTHER_IMAGES[row])
        check_layer(second, row, classes, slice(None))
        close(first.parents.poses[row], classes.children[0])
        close(first.parents.activations[row], classes.activations[0])
        seen = set()
        for child, reach in enumerate(first.reach.tolist()):
            window = reach[0] // 3
            assert reach == [3 * window, 3 * window + 1, 3 * window + 2]
            distances = (windows.children[window] - first.children.poses[row, child]).norm(dim=-1)
            slot = int(distances.argmin())
            seen.add((window, slot))
            close(first.couplings[row, child], windows.iterations[-1][window, slot])
            close(first.children.activations[row, child], windows.activations[window, slot])
        assert len(seen) == len(first.reach)


def test_attention_among_the_children_is_no_routed_layer():
    network, model = wrapped("AttentionAmongChildren")
    [layer] = model.trace(OTHER_IMAGES[:1], routing=True).routing
    check_layer(layer, 0, noted_alone(network, OTHER_IMAGES[0])[0][0], BY_TYPE)


def test_poses_named_before_their_squash_are_still_lined_up():
    network, model = wrapped("ChildrenFirst", layer="primary", layout="b (k z) h w: z=4")
    [layer] = model.trace(OTHER_IMAGES[:1], routing=True).routing
    check_layer(layer, 0, noted_alone(network, OTHER_IMAGES[0])[0][0], BY_TYPE)
    assert layer.children.grid == (TYPES, GRID, GRID)


def noting_couplings(network):
    noted, couple = [], network.couple
    network.couple = lambda logits: noted.append(couple(logits)) or noted[-1]
    return noted


@pytest.mark.parametrize(
    "name",
    [
        *("Base", "ByPosition", "Parallel", "DimensionsFirst", "Scrambled", "FiveAxes"),
        *("NaNOnBlack", "Unwatched", "Faint", "FixedBatch"),
    ],
)
def test_networks_with_bugs_give_their_own_couplings(name):
    network = foreign.make(name)
    model = capsx.wrap(network, foreign.IMAGES, verbose=False)
    images = noise(5, 1, foreign.SIDE, foreign.SIDE, seed=1)
    trace = model.trace(images, routing=True)
    [layer] = trace.routing
    close(model.trace(images, frozen=True, routing=True).routing[0].couplings, layer.couplings)
    order = torch.arange(foreign.N)
    if name == "Scrambled":
        assert (layer.children.grid, layer.children.layer) == (None, None)
    else:
        check_lined_up(trace)
    if name == "ByPosition":
        order = rearrange(order, "(cell k) -> (k cell)", k=foreign.K)
    noted = noting_couplings(network)
    for row, image in enumerate(images):
        noted.clear()
        close(layer.parents.activations[row], run_alone(network, image[None])[0])
        close(torch.stack(layer.iterations)[:, row], torch.cat(noted)[:, order])


@pytest.mark.parametrize("reentrant", [False, True])
def test_routing_is_read_under_checkpointing_and_in_any_mode(reentrant):
    torch.manual_seed(0)
    network, images = foreign_routing.Checkpointed(reentrant), foreign_routing.IMAGES
    model = capsx.wrap(network, images, verbose=False)
    noted = noting_couplings(network)
    network(images.clone().requires_grad_())
    expected = rearrange(noted[-1], "b (cell k) j -> b (k cell) j", k=foreign_routing.TYPES)
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            close(model.trace(images, routing=True).routing[0].couplings, expected)


@pytest.mark.parametrize(
    ("file", "name", "reason"),
    [
        (foreign, "MatrixCapsules", "no couplings were found"),
        (foreign, "cnn", "no couplings were found"),
        (foreign_routing, "ImageByImage", "one by one"),
        (foreign_routing, "UnusualCouplings", "no independent gates"),
        (foreign_primary, "GatedCNN", "no couplings were found"),
        (foreign_primary, "GroupedVotes", "each vote comes from one alone"),
        (foreign_couplings, "EachDimensionAlone", "a coupling of its own"),
        (foreign_couplings, "Leaky", "do not add up to 1"),
        (foreign_couplings, "BestParentOnly", "do not add up to 1"),
    ],
)
def test_what_cannot_be_read_truthfully_is_refused(file, name, reason):
    torch.manual_seed(0)
    images = getattr(file, "IMAGES", foreign.IMAGES)
    model = capsx.wrap(getattr(file, name)(), images, verbose=False)
    assert "routing" not in model.capabilities
    assert reason in model.lacks["routing"] and reason in model.found["routing"]
    assert model.trace(images, routing=True).routing == []
    with pytest.raises(capsx.NotApplicable, match=reason):
        model.scores_without_routing(images)


@pytest.mark.parametrize("brightness", [0.0, 1.0])
def test_another_number_of_rounds_is_refused(brightness):
    _, model = wrapped("UntilSettled")
    assert len(model.trace(IMAGES, routing=True).routing[0].iterations) == 3
    with pytest.raises(capsx.NotApplicable, match="other steps"):
        model.trace(torch.full_like(IMAGES, brightness), routing=True)


def test_too_many_votes_are_refused(monkeypatch):
    monkeypatch.setattr(routed_layers, "MOST_VOTES", 1000)
    assert "at most 1,000" in wrapped("ChildrenFirst")[1].lacks["routing"]


def test_a_copy_with_other_weights_gives_their_routing():
    network, model = wrapped("LearntPrior")
    assert model.trace(IMAGES).routing == []
    network.prior.data *= -2
    for copied in (copy.deepcopy(model), pickle.loads(pickle.dumps(copy.deepcopy(model)))):
        copied.module.load_state_dict(network.state_dict())
        [layer] = copied.trace(IMAGES[:1], routing=True).routing
        check_layer(layer, 0, noted_alone(network, IMAGES[0])[0][0], BY_TYPE)
