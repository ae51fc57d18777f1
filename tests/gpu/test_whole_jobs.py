"""The jobs that the simulated device runs, and a recurrent network under cuDNN, on a real device."""

import pytest
import torch
from support.device_cases import CASES, Recurrent, check_case
from support.helpers import close, noise

import capsx

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")]


@pytest.mark.parametrize("name", CASES)
def test_a_job_equals_the_cpus(gpu, tmp_path, name):
    check_case(name, gpu, tmp_path, 1e-2)


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_a_recurrent_layer_has_the_gradients_of_eval_mode(gpu, kind):
    torch.manual_seed(0)
    network, signals = Recurrent(kind).eval(), noise(2, 1, 24).requires_grad_()
    (gradient,) = torch.autograd.grad(network(signals).softmax(dim=1)[:, 1].sum(), signals)
    model = capsx.wrap(network.to(gpu), signals.detach(), verbose=False)
    close(capsx.explain(model, signals.detach(), "saliency", 1).raw, gradient[:, 0].abs(), 1e-2)
