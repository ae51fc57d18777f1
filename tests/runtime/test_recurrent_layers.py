"""cuDNN gives no gradient through a recurrent layer in eval mode. That refusal is simulated here."""

import pytest
import torch
from support.device_cases import Recurrent
from support.helpers import close, noise
from torch import nn
from torch.backends import cudnn

import capsx
from capsx.runtime.modes import evaluating, recurrent_gradients

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
REFUSAL = "cudnn RNN backward can only be called in training mode"


def as_under_cudnn(layer, _, output):
    """The forward pass chooses the kernel, and the backward pass fails."""

    def refuse(_):
        raise RuntimeError(REFUSAL)

    if cudnn.enabled and not layer.training and output[0].requires_grad:
        output[0].register_hook(refuse)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_gradients_are_those_of_eval_mode(kind):
    torch.manual_seed(0)
    network, signals = Recurrent(kind).eval(), noise(2, 1, 24).requires_grad_()
    (gradient,) = torch.autograd.grad(network(signals).softmax(dim=1)[:, 1].sum(), signals)
    network.recurrent.register_forward_hook(as_under_cudnn)
    with pytest.raises(RuntimeError, match=REFUSAL):
        network(signals).sum().backward()

    model = capsx.wrap(network, signals.detach(), verbose=False)
    assert model.gradient_fault is None
    found = capsx.explain(model, signals.detach(), "saliency", 1)
    close(found.raw, gradient[:, 0].abs())
    assert cudnn.enabled


def test_other_networks_keep_cudnn(model):
    with evaluating(model):
        assert cudnn.enabled


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_layer_counts_and_an_error_leaves_cudnn_on():
    with pytest.raises(KeyError), recurrent_gradients(torch.jit.script(nn.GRU(2, 2))):
        assert not cudnn.enabled
        raise KeyError
    assert cudnn.enabled
