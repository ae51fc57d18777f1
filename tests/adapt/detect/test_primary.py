import pytest
import torch
from support import foreign_primary
from support.foreign import IMAGES, make
from support.foreign_truth import NETWORKS, run_alone, true_caps_cam
from support.helpers import close

import capsx
from capsx.adapt.findings import Finding

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


@pytest.mark.parametrize("name", NETWORKS)
def test_caps_cam_equals_the_reference_that_knows_the_layout(name):
    network = make(name)
    model = capsx.wrap(network, example=IMAGES)
    assert model.findings == NETWORKS[name]
    close(model(IMAGES[:3]), torch.cat([run_alone(network, image[None]) for image in IMAGES[:3]]))
    for images in (IMAGES[:1], IMAGES[1:]):
        result = capsx.explain(model, images, "caps-cam")
        close(result.raw[-1], true_caps_cam(network, images[-1], result.targets[-1]), 1e-3)
    if name != "DimensionsFirst":  # whose squash spreads every pixel over the whole grid
        assert model.centres["primary"] == capsx.core.CellCentres((6.5, 6.5), (2, 2))


def test_a_grid_of_one_cell_has_no_cam_but_a_vote_map():
    model = capsx.wrap(make("OneCell"), IMAGES)
    with pytest.raises(capsx.NotApplicable, match="1 x 1"):
        capsx.explain(model, IMAGES, "caps-cam")
    assert not capsx.explain(model, IMAGES, "vote-map").degenerate.any()


@pytest.mark.parametrize("layout", [None, "b (k z) h w: z=4"])
def test_a_named_layer(layout):
    network = make("Base")
    model = capsx.wrap(network, IMAGES, layer=network.primary, layout=layout)
    channels = network.primary(network.features(IMAGES))
    close(model.trace(IMAGES).layers["primary"], channels.view(4, 2, 4, 4, 4).transpose(1, 2))


@pytest.mark.parametrize("architecture", ["dr", "dr-conv", "dr-tra", "em"])
def test_wrapping_our_own_networks_finds_their_layers(architecture, images):
    ours = capsx.build(architecture, (1, 28, 28), 10, seed=0, channels=8, types=2).eval()
    wrapped = capsx.explain(capsx.wrap(ours, images), images, "caps-cam")
    close(wrapped.raw, capsx.explain(ours, images, "caps-cam").raw, 1e-3)


def check_layout(name, **hints):
    network = foreign_primary.make(name)
    model = capsx.wrap(network, IMAGES, **hints)
    network(IMAGES)
    close(model.trace(IMAGES).layers["primary"], network.seen)
    return model


@pytest.mark.parametrize(
    "name",
    ["Unsquashed", "Normed", "Exponential", "Multiplied", "MultipliedMatrices", "TwoTensors"],
)
def test_capsules_are_found_however_they_are_shaped_and_transformed(name):
    check_layout(name)


@pytest.mark.parametrize("name", ["Pooled", "PooledAndSquashed"])
def test_capsules_with_no_grid_have_a_vote_map_but_no_cam(name):
    model = check_layout(name)
    assert "no grid" in model.found["primary capsules"]
    assert not capsx.explain(model, IMAGES, "vote-map").degenerate.any()
    with pytest.raises(capsx.NotApplicable, match="no grid"):
        capsx.explain(model, IMAGES, "caps-cam")


@pytest.mark.parametrize("layout", [None, "b (k z) h w: z=2", "b (k z) h w: z=4"])
def test_a_named_layer_that_returns_several_tensors(layout):
    model = capsx.wrap(foreign_primary.make("TwoTensors"), IMAGES, layer="primary", layout=layout)
    assert model.trace(IMAGES).layers["primary"][0].numel() == 2 * 4 * 4 * 4  # not the presences
    if layout is None:
        check_layout("TwoTensors", layer="primary")


def test_a_layout_that_does_not_fit_says_how_to_write_one():
    with pytest.raises(capsx.CapsxError, match="sizes that are left open"):
        check_layout("Unsquashed", layer="primary", layout="b (k z) h w")
    check_layout("Unsquashed", layer="primary", layout="b (k z) h w: z=4")
    check_layout("Pooled", layer="dense", layout="b (k z): z=4")


@pytest.mark.parametrize("name", ["RowsAddedUp", "ScalarsSquashedFirst", "HeadsBeforePoses"])
def test_the_first_whole_poses_are_found_past_what_only_looks_like_them(name):
    assert not check_layout(name).findings


@pytest.mark.parametrize("hints", [{}, {"layer": "squashed"}])
def test_a_squash_across_capsules_with_no_grid_is_reported_and_not_followed(hints):
    assert check_layout("SquashedAcross", **hints).findings == {Finding.SQUASH_AXIS}


@pytest.mark.parametrize("hints", [{}, {"layer": "primary"}])
@pytest.mark.parametrize("name", ["GroupedVotes", "TypesInTheBatch", "ConvolutionForEachType"])
def test_poses_are_what_a_voting_convolution_reads_together(name, hints):
    check_layout(name, **hints)


def test_routed_votes_that_mix_the_types_are_asked_about_and_no_plain_cnn():
    model = capsx.wrap(foreign_primary.make("TypesMixed"), IMAGES)
    assert "were not found" in model.found["primary capsules"]
    check_layout("TypesMixed", layer="primary", layout="b (k z) h w: z=4")


def test_named_capsules_may_be_returned_after_their_activations():
    network = foreign_primary.make("PosesSecond")
    model = capsx.wrap(network, IMAGES, capsules="routing")
    close(model(IMAGES), network(IMAGES))
    close(model.trace(IMAGES).capsules, network.routing.poses)


def test_a_softmax_between_grouped_convolutions_is_no_routing():
    model = capsx.wrap(foreign_primary.make("SelectedBranches"), IMAGES)
    assert "plain CNN" in model.found["primary capsules"]


def test_gates_attention_and_a_cosine_head_are_not_capsules():
    model = capsx.wrap(foreign_primary.make("GatedCNN"), IMAGES)
    assert "plain CNN" in model.found["primary capsules"]
    assert model.trace(IMAGES).layers["primary"].shape == (4, 1, 8, 4, 4)


@pytest.mark.parametrize(
    ("hints", "advice"),
    [
        ({"layout": "b (k z) h w: z=4"}, "needs layer= too"),
        ({"layer": "unused"}, "Name a module that they come from"),
        ({"layer": "primary"}, "Say so with layout="),
        ({"layer": "primary", "layout": "b (k z) h w: k=2"}, "sizes of both k and z"),
    ],
)
def test_the_advice_of_each_refusal_leads_to_the_true_layout(hints, advice):
    with pytest.raises(capsx.CapsxError, match=advice):
        check_layout("ConvolutionalVotes", **hints)
    check_layout("ConvolutionalVotes", layer="primary", layout="b (k z) h w: k=2 z=4")
