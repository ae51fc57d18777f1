import numpy as np
import pytest
import torch
from support import foreign
from support import foreign_axes as nets
from support.foreign import IMAGES, J, K, Z
from support.foreign_axes import SHAPES, inputs_of
from support.foreign_scores import OtherRanksInside, other_rank
from support.helpers import close

import capsx
from capsx.adapt.factory import from_factory
from capsx.adapt.findings import Finding
from capsx.cli.diagnosis import examined, model_report
from capsx.loading import load_model_for


def wrap(network, example, **options):
    return capsx.wrap(network, example, verbose=False, **options)


@pytest.mark.parametrize("axes", [1, 3])
@pytest.mark.parametrize("kind", [nets.Plain, nets.Parallel, nets.Scrambled])
def test_every_part_is_the_networks_own(kind, axes):
    network, inputs = kind(SHAPES[axes]), inputs_of(SHAPES[axes])
    model = wrap(network, inputs)
    lengths, decoded = network(inputs)
    trace = model.trace(inputs, routing=True)
    close(trace.scores, lengths)
    close(trace.capsules, network.v)
    close(trace.layers["primary"], network.seen)
    close(model.decode(trace.capsules, lengths.argmax(1)), decoded)
    close(model.baseline, inputs.transpose(0, 1).flatten(1).mean(1))
    assert model.findings == ({Finding.SCRAMBLED} if kind is nets.Scrambled else set())
    (layer,) = trace.routing
    close(layer.couplings, network.couplings)
    if kind is not nets.Scrambled:
        assert layer.children.grid == network.seen.shape[2:]

    assert model.vote_sum.exact
    terms = capsx.explain(model, inputs, "vote-map", sigma=0, baseline=0.0).raw
    close(terms.flatten(1).sum(1), lengths.amax(1))


@pytest.mark.parametrize("axes", [1, 3])
def test_the_grid_has_the_inputs_axes_in_their_order(axes):
    network, inputs = nets.Turned(SHAPES[axes]), inputs_of(SHAPES[axes])
    network(inputs)
    upright = network.seen.permute(0, 1, 2, *range(axes + 2, 2, -1)).flip(-1)
    close(wrap(network, inputs).trace(inputs).layers["primary"], upright)


def test_an_axis_of_the_grid_that_is_not_time_counts_as_types():
    network, inputs = nets.AsAPicture(SHAPES[1]), inputs_of(SHAPES[1])
    network(inputs)
    close(wrap(network, inputs).trace(inputs).layers["primary"], network.seen.flatten(2, 3))


def test_a_grid_that_runs_along_no_axis_of_the_input_is_not_offered():
    model = wrap(nets.Mixed((2, 400)), inputs_of((2, 400)))
    assert "capsule-layers" not in model.capabilities
    assert model.vote_sum.exact


@pytest.mark.parametrize(("axes", "grid"), [(1, "l"), (3, "d h w")])
def test_a_layout_names_the_grid(axes, grid):
    network, inputs = nets.Plain(SHAPES[axes]), inputs_of(SHAPES[axes])
    model = wrap(network, inputs, layer="primary", layout=f"b (k z) {grid}: k={K} z={Z}")
    close(model.trace(inputs).layers["primary"], network.poses(inputs))


@pytest.mark.parametrize("is_as_the_network_takes_it", [True, False])
@pytest.mark.parametrize(
    ("kind", "shape", "arrange"),
    [
        (nets.ChannelsLast, (2, 45), lambda x: x.mT.contiguous()),
        (nets.NoChannels, (1, 45), lambda x: x[:, 0]),
    ],
)
def test_the_channels_go_where_the_network_wants_them(
    kind, shape, arrange, is_as_the_network_takes_it
):
    network, inputs = kind(shape), inputs_of(shape)
    model = wrap(network, arrange(inputs) if is_as_the_network_takes_it else inputs)
    lengths, decoded = network(arrange(inputs))
    assert model.input_shape == shape
    close(model(inputs), lengths)
    close(arrange(model.decode(network.v, lengths.argmax(1))), decoded)


@pytest.mark.parametrize("make", [torch.rand, torch.randn])
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        *[(shape, (1, 32)) for shape in [(32,), (1, 32), (4, 32), (1, 1, 32), (4, 1, 32)]],
        *[(shape, (1, 6, 7, 8)) for shape in [(6, 7, 8), (1, 6, 7, 8), (2, 1, 6, 7, 8)]],
    ],
)
def test_the_network_settles_what_the_example_is(given, expected, make):
    torch.manual_seed(0)
    assert wrap(other_rank(len(expected) - 1), make(given)).input_shape == expected


def test_a_network_that_takes_any_shape_is_given_signals():
    shape = SHAPES[1]
    assert wrap(nets.Viewing(shape), inputs_of(shape)).input_shape == shape
    assert wrap(nets.Viewing(shape), inputs_of(shape).sigmoid()).input_shape == shape


def test_three_axes_are_images_for_a_network_of_images():
    for example in (IMAGES[0], IMAGES[:, 0]):
        assert wrap(foreign.Base(), example).input_shape == IMAGES.shape[1:]
    with pytest.raises(capsx.CapsxError, match=r"\[0, 1\]"):
        wrap(foreign.Base(), IMAGES[0] - 0.5)


def test_what_the_network_leaves_open_is_asked_for():
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(90, J))
    example = inputs_of(SHAPES[1], 1)
    with pytest.raises(capsx.CapsxError, match="spatial_axes=1"):
        wrap(network, example)
    assert wrap(network, example, spatial_axes=1).input_shape == SHAPES[1]
    assert wrap(network, example, sample_rate=250).preprocessing.sample_rate == 250


@pytest.mark.parametrize(
    ("example", "options", "message"),
    [
        (torch.ones(4, 2, 44), {}, r"signals of shape \(2, 44\)"),
        (torch.full((4, 2, 45), torch.nan), {}, "finite"),
        (torch.ones(1, 1, 1, 1, 2, 45), {}, "has the shape"),
        (torch.ones(4, 2, 45), {"sample_rate": 0}, "above 0"),
        (torch.ones(4, 2, 45), {"spatial_axes": 4}, "1, 2 or 3"),
        (torch.ones(4, 2, 45), {"mean": [1, 2, 3]}, "2 for the channels"),
    ],
)
def test_bad_input_is_named(example, options, message):
    with pytest.raises(capsx.CapsxError, match=message):
        wrap(nets.Plain(SHAPES[1]), example, **options)


@pytest.mark.parametrize("shape", [(2, 256), (1, 16, 16, 16)])
def test_a_factory_is_read_with_examples_and_without(tmp_path, shape):
    source = f"from support.foreign_axes import Plain\nnet = Plain({shape})"
    (tmp_path / "net.py").write_text(source)
    factory, inputs = f"{tmp_path}/net.py:net", inputs_of(shape, 2)
    close(from_factory(factory, None, list(inputs))(inputs), nets.Plain(shape)(inputs)[0])
    assert str(shape) in next(model_report(examined(factory, None)))
    with pytest.raises(capsx.CapsxError, match="Give it a data set"):
        from_factory(factory, None, [])


def test_a_factory_gets_the_sample_rate_of_its_data(tmp_path):
    (tmp_path / "net.py").write_text("from support.foreign_axes import *\nnet = Plain((2, 45))")
    inputs = inputs_of((2, 45), 12)
    np.savez(tmp_path / "set.npz", x=inputs.numpy(), y=np.arange(12) % J)
    data = capsx.dataset(tmp_path / "set.npz", spatial_axes=1, sample_rate=250)
    model = load_model_for(data, f"{tmp_path}/net.py:net", None, "cpu")
    assert model.preprocessing.sample_rate == 250
    close(model.baseline, data.batch(range(len(data)))[0].mean(dim=(0, 2)))


def test_a_model_of_images_may_use_other_convolutions():
    network = OtherRanksInside()
    with pytest.raises(capsx.CapsxError, match="does not run on"):
        capsx.wrap(network, IMAGES[..., :9])
    close(wrap(network, IMAGES)(IMAGES), network(IMAGES).softmax(1))
