import pytest
import torch
from support.foreign_trunks import (
    TRUNKS,
    CapsulesOnTokens,
    CapsulesOnTrunk,
    settled,
    small_resnet,
    small_swin,
)
from support.helpers import close
from torch import nn

import capsx
from capsx.core import CellCentres
from capsx.toolkit import upsample

IMAGES = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


def on_trunk(make):
    torch.manual_seed(0)
    return CapsulesOnTrunk(make(), 64).eval()


@pytest.mark.parametrize("with_statistics", [True, False])
@pytest.mark.parametrize("name", TRUNKS)
def test_a_trunk_wraps_with_no_hints(name, with_statistics):
    make, first = TRUNKS[name]
    network = settled(on_trunk(make), IMAGES) if with_statistics else on_trunk(make)
    model = capsx.wrap(network, IMAGES, verbose=False)
    assert not model.findings
    assert model.centres["primary"] == CellCentres((first + 8, first + 8), (16, 16))

    capsules = network.capsules(IMAGES)
    scores = network.lengths(capsules)
    (gradient,) = torch.autograd.grad(scores[:, 1].sum(), capsules)
    trace = model.trace(IMAGES.clone().requires_grad_())
    (found,) = torch.autograd.grad(trace.scores[:, 1].sum(), trace.layers["primary"])
    close(trace.scores, scores)
    close(trace.layers["primary"], capsules.movedim(-1, 1))
    close(found, gradient.movedim(-1, 1), 1e-3)
    if with_statistics:
        for method in ("caps-cam:align=receptive-field", "grad-cam", "vote-map"):
            assert capsx.explain(model, IMAGES, method).raw.flatten(1).std(dim=1).min() > 0


def test_a_linear_layer_that_also_reads_the_class_token_keeps_the_patches_in_place():
    network = CapsulesOnTokens().eval()
    model = capsx.wrap(network, IMAGES, verbose=False)
    assert model.centres["primary"] == CellCentres((7.5, 7.5), (16, 16))
    close(model.trace(IMAGES).layers["primary"], network.capsules(IMAGES).movedim(-1, 1))


def count_images(network):
    """The list fills with the size of each batch that reaches the stem, in any copy."""
    batches = []
    network.trunk[0].register_forward_pre_hook(lambda _, given: batches.append(len(given[0])))
    return batches


def test_wrap_sends_few_images_through_the_stem():
    network = on_trunk(small_resnet)
    batches = count_images(network)
    capsx.wrap(network, IMAGES, verbose=False)
    assert 0 < sum(batches) <= 40


def test_a_trace_runs_the_trunk_once():
    network = on_trunk(small_resnet)
    batches = count_images(network)
    model = capsx.wrap(network, IMAGES, verbose=False)
    batches.clear()
    model.trace(IMAGES)
    assert batches == [2]


class Flipped(nn.Module):
    def forward(self, x):
        return x.flip(-1)


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Conv2d(3, 3, (3, 5), (2, 4), (0, 1), dilation=(2, 1))],
        [nn.ZeroPad2d((0, 1, 2, 1)), nn.Conv2d(3, 3, 3, 2), nn.AvgPool2d(3, 2, 1)],
        [nn.Conv2d(3, 3, 4, padding="same"), nn.AdaptiveAvgPool2d(16)],
        [nn.Conv2d(3, 3, 3, 4, 1, padding_mode="reflect")],
        [nn.Upsample(128, mode="bilinear"), nn.Conv2d(3, 3, 8, 8)],
        [nn.AvgPool2d(8), nn.ConvTranspose2d(3, 3, 4, 2, 1), nn.Conv2d(3, 3, 2, 2)],
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_a_cell_is_centred_on_the_pixels_that_reach_it(layers):
    network = on_trunk(lambda: nn.Sequential(*layers))
    centres = capsx.wrap(network, IMAGES, verbose=False).centres["primary"]
    image = IMAGES[:1].clone().requires_grad_()
    cell = network.primary(network.trunk(image))[0, 0, 3, 4]
    seen = torch.autograd.grad(cell, image)[0][0].abs().sum(0).nonzero()
    middle = (seen.amin(0) + seen.amax(0)) / 2
    assert middle.tolist() == [centres.first[a] + centres.step[a] * (3, 4)[a] for a in (0, 1)]


def test_a_mirrored_grid_is_mirrored_back():
    network = on_trunk(lambda: nn.Sequential(nn.Conv2d(3, 4, 8, 8), Flipped()))
    model = capsx.wrap(network, IMAGES, verbose=False)
    result = capsx.explain(model, IMAGES, "type-map", align="receptive-field")
    cells = result.extras["types"].mean(dim=1, keepdim=True).flip(-1)
    close(result.raw, upsample(cells, (64, 64), CellCentres((7.5, 7.5), (8, 8)))[:, 0])


class Sorted(nn.Module):
    def forward(self, x):
        return x.sort(dim=1).values


def test_sorting_the_channels_moves_no_cell():
    layers = [nn.Conv2d(3, 4, 5, 2, 2), Sorted(), nn.Conv2d(4, 4, 3, 2)]
    model = capsx.wrap(on_trunk(lambda: nn.Sequential(*layers)), IMAGES, verbose=False)
    assert model.centres["primary"] == CellCentres((4, 4), (4, 4))


def test_windowed_attention_moves_no_cell():
    network = on_trunk(lambda: nn.Sequential(Sorted(), small_swin(), nn.Upsample(16)))
    centres = capsx.wrap(network, IMAGES, verbose=False).centres
    assert centres["primary"] == CellCentres((3.5, 3.5), (4, 4))
