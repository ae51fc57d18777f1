import pytest
import torch
from support import foreign_batches as nets
from support.foreign import IMAGES, J, make
from support.foreign_truth import run_alone
from support.helpers import close

import capsx

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


@pytest.mark.parametrize(
    "name",
    ["ByPosition", "Parallel", "DimensionsFirst", "Scrambled", "ScrambledParallel", "FiveAxes"],
)
def test_decoders_decode_any_classes_whatever_label_they_take(name):
    network = make(name)
    result = capsx.explain(capsx.wrap(network, IMAGES), IMAGES[:1], "squash-ranking", target=2)
    rival = max(set(range(J)) - {2}, key=lambda j: run_alone(network, IMAGES[:1])[0, j])
    layers = network.reconstruction.layers if name == "Scrambled" else network.decoder
    for panel, classes in {"own": [2], "rival": [rival], "joint": [2, rival]}.items():
        masked = network.v * torch.eye(J)[classes].sum(dim=0)[:, None]
        close(
            result.panels[panel].flatten(1),
            layers(masked.sum(1) if name == "FiveAxes" else masked.flatten(1)),
        )


def wrap(network, **hints):
    return capsx.wrap(network, nets.IMAGES, verbose=False, **hints)


def decoded_and_expected(model, network, side=nets.SIDE):
    """Class 2's decoding by capsx, and by the network's own layers."""
    capsules = network.rounds(nets.IMAGES)[1].detach()
    found = model.decode(model.trace(nets.IMAGES).capsules, torch.full((4,), 2))
    expected = network.painter((capsules * torch.eye(nets.J)[2][:, None]).flatten(1))
    return found, expected.view(4, 1, side, side)


@pytest.mark.parametrize(
    "feed",
    [lambda early, last: early, lambda early, last: last / last.norm(dim=-1, keepdim=True)],
    ids=["an earlier round", "unit vectors"],
)
def test_a_decoder_that_forward_feeds_other_capsules(feed):
    network = nets.make(nets.Decoding, feed)
    model = wrap(network)
    close(*decoded_and_expected(model, network))
    assert "other capsules" in model.found["decoder"]


@pytest.mark.parametrize("named", [None, "painter"])
def test_a_smaller_reconstruction_is_enlarged(named):
    network = nets.make(nets.Decoding, pixels=36)
    model = wrap(network, decoder=named)
    found, small = decoded_and_expected(model, network, side=6)
    close(found, torch.nn.Upsample(scale_factor=2, mode="bilinear")(small))
    assert model.num_classes == nets.J and "6 x 6" in model.found["decoder"]


@pytest.mark.parametrize("named", [None, "painter"])
def test_capsules_under_a_head_are_decoded_whole_and_never_by_class(named):
    network = nets.make(nets.DenseHead)
    model = wrap(network, decoder=named)
    decoded = model.decode(model.trace(nets.IMAGES).capsules, torch.arange(4))
    close(decoded.flatten(1), network(nets.IMAGES)[1])
    with pytest.raises(capsx.NotApplicable):
        capsx.explain(model, nets.IMAGES, "squash-ranking")


def test_a_head_with_the_size_of_a_small_image_is_no_decoder():
    assert wrap(nets.make(nets.IdleProjection)).decoder is None


def test_a_decoder_that_also_sees_the_image_is_used_only_if_named():
    network = nets.make(nets.SkipsToTheImage)
    assert "give it as decoder=" in wrap(network).why_not("decoder")
    close(*decoded_and_expected(wrap(network, decoder="painter"), network))


def test_a_decoder_that_is_called_in_another_way_is_given_as_a_function():
    network = nets.make(nets.Decoding)

    def paint(capsules, *, gain):
        return network.painter(capsules.flatten(1) * gain)

    with pytest.raises(capsx.CapsxError, match="Give a function that calls it.*decoder=False"):
        wrap(network, decoder=paint)
    model = wrap(network, decoder=lambda capsules: paint(capsules, gain=1))
    close(*decoded_and_expected(model, network))
    assert wrap(network, decoder=False).decoder is None


def test_a_decoder_of_capsules_that_were_not_found_needs_them_named():
    class Unsquashed(nets.DenseHead):
        def __init__(self):
            super().__init__()
            self.flat = torch.nn.Linear(nets.SIDE**2, nets.J * nets.D)
            self.split = torch.nn.Unflatten(1, (nets.J, nets.D))

        def forward(self, images):
            return self.head(self.split(self.flat(images.flatten(1))).flatten(1))

    network = nets.make(Unsquashed)
    with pytest.raises(capsx.CapsxError, match="with capsules="):
        wrap(network, decoder="painter")
    model = wrap(network, decoder="painter", capsules="split")
    decoded = model.decode(model.trace(nets.IMAGES).capsules)
    close(decoded.flatten(1), network.painter(network.flat(nets.IMAGES.flatten(1))))
