from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.gradients import same_gradients, signed
from support.helpers import close, noise
from torch import nn

from capsx.kernels import toom_cook
from capsx.kernels.toom_cook import PrimaryConvolution

CHANNELS = st.integers(1, 4)


def without_the_ordinary_convolution():
    """Fails a test whose layer falls back to the convolution that it is compared with."""
    return patch.object(nn.Conv2d, "forward", side_effect=AssertionError("not the fast path"))


@given(inputs=CHANNELS, outputs=CHANNELS, height=st.integers(9, 40), width=st.integers(9, 40))
def test_training_equals_conv2d_in_value_and_gradient_at_any_shape(inputs, outputs, height, width):
    torch.manual_seed(0)
    layer = PrimaryConvolution(inputs, outputs).double().train()
    features = signed(16, inputs, height, width)
    with without_the_ordinary_convolution():
        fast = layer(features)
    plain = torch.conv2d(features, layer.weight, layer.bias, stride=2)
    same_gradients(fast, plain, (features, layer.weight, layer.bias), 1e-9)


@given(inputs=CHANNELS, outputs=CHANNELS, height=st.integers(9, 60), width=st.integers(9, 60))
def test_scoring_tile_by_tile_equals_conv2d_at_any_shape(inputs, outputs, height, width):
    torch.manual_seed(0)
    layer = PrimaryConvolution(inputs, outputs).double().eval()
    features = signed(16, inputs, height, width)
    at_any_width = patch.object(toom_cook, "_LEAST_SCORING_CHANNELS", 1)
    with torch.no_grad(), at_any_width, without_the_ordinary_convolution():
        fast = layer(features)
    close(fast, torch.conv2d(features, layer.weight, layer.bias, stride=2), 1e-10)


@pytest.mark.parametrize("size", [(20, 20), (9, 24), (31, 40)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 3e-4)])
def test_the_training_convolution_equals_the_ordinary_one(size, dtype, tolerance):
    torch.manual_seed(0)
    layer, features = (
        PrimaryConvolution(3, 5).to(dtype),
        noise(16, 3, *size).to(dtype).requires_grad_(),
    )
    fast, ordinary = layer.train()(features), layer.eval()(features)
    assert not torch.equal(fast, ordinary)
    close(fast, ordinary, tolerance)
    inputs, probe = (features, *layer.parameters()), noise(*fast.shape).to(dtype) - 0.5
    for actual, expected in zip(
        *(torch.autograd.grad(out, inputs, probe) for out in (fast, ordinary)), strict=True
    ):
        close(actual, expected, tolerance)


@torch.no_grad()
@pytest.mark.parametrize("size", [(20, 20), (24, 9), (18, 27)])  # the last has tiles that overlap
def test_the_scoring_convolution_equals_the_ordinary_one_and_follows_its_weights(size):
    torch.manual_seed(0)
    layer, features = PrimaryConvolution(128, 128).eval(), noise(16, 128, *size)
    for _ in range(2):
        fast = layer(features)
        assert not torch.equal(fast, torch.nn.Conv2d.forward(layer, features))
        exact = torch.conv2d(features[:2].double(), layer.weight.double(), layer.bias.double(), 2)
        close(fast[:2], exact, 1e-5)
        layer.weight.data[5] *= -3
    smaller = features[:, :, :11]
    close(layer(smaller)[:1], layer(smaller[:1]), 1e-5)
