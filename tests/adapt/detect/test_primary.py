import pytest
import torch
from support.foreign import IMAGES, make
from support.foreign_truth import NETWORKS, run_alone, true_caps_cam
from support.helpers import close

import capsx

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


@pytest.mark.parametrize("name", NETWORKS)
def test_caps_cam_equals_the_reference_that_knows_the_layout(name):
    network = make(name)
    model = capsx.wrap(network, example=IMAGES)
    assert model.findings == NETWORKS[name]
    close(model(IMAGES[:3]), torch.cat([run_alone(network, image[None]) for image in IMAGES[:3]]))
    for images in (IMAGES[:1], IMAGES[1:]):
        result = capsx.explain(model, images)
        close(result.raw[-1], true_caps_cam(network, images[-1], result.targets[-1]), 1e-3)
    if name != "DimensionsFirst":  # whose squash spreads every pixel over the whole grid
        assert model.centres["primary"] == capsx.core.CellCentres((6.5, 6.5), (2, 2))


def test_a_grid_of_one_cell_has_no_cam_but_a_vote_map():
    model = capsx.wrap(make("OneCell"), IMAGES)
    with pytest.raises(capsx.NotApplicable, match="1 x 1"):
        capsx.explain(model, IMAGES)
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
    close(
        capsx.explain(capsx.wrap(ours, images), images).raw, capsx.explain(ours, images).raw, 1e-3
    )
