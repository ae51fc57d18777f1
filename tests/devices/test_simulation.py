"""The simulated device catches what it is meant to catch."""

import copy

import pytest
import torch

WAITS = {
    "item": ("read", lambda x: x.sum().item()),
    "branch": ("read", lambda x: bool(x.any())),
    "mask": ("read", lambda x: x[x > 0]),
    "unique": ("read", lambda x: x.unique()),
    "cpu": ("download", lambda x: x.cpu()),
    "tolist": ("download", lambda x: x.tolist()),
    "to": ("upload", lambda x: torch.ones(2).to(x)),
    "tensor": ("upload", lambda x: torch.tensor([1.0], device=x.device)),
    "new_tensor": ("upload", lambda x: x.new_tensor([1.0])),
    "list index": ("upload", lambda x: x[[0, 2]]),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", WAITS)
def test_a_wait_is_counted_once(simulated, name, mode):
    kind, action = WAITS[name]
    values = torch.arange(3.0, device=simulated.device)
    with mode():
        action(values[:] * 2)
    assert simulated.waits == {f"{kind} outside capsx": 1}


def test_mixing_devices_is_refused(simulated):
    values = torch.arange(3, device=simulated.device)
    with pytest.raises(RuntimeError, match="same device"):
        values + torch.ones(3)
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(3)[values]
    with pytest.raises(RuntimeError, match="same device"):
        torch.stack([values.sum(), torch.tensor(1)])
    with pytest.raises(RuntimeError, match="same device"):
        torch.tensor(1).add_(values.sum())
    with pytest.raises(RuntimeError, match="generator"):
        torch.rand(3, device=simulated.device, generator=torch.Generator())


def test_a_product_of_integers_is_refused(simulated):
    values = torch.arange(3, device=simulated.device)
    with pytest.raises(RuntimeError, match="not implemented for torch.int64"):
        values[None] @ values[:, None]


def test_a_conjugate_keeps_its_sign(simulated):
    values = torch.tensor([1 + 2j]).to(simulated.device)
    assert (values.conj() * values).cpu() == 5


def test_float64_is_noted(simulated):
    values = torch.ones(3, device=simulated.device)
    assert not simulated.float64
    values.double()
    assert simulated.float64


def test_values_and_gradients_are_real(simulated):
    layer = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU(inplace=True))
    moved = copy.deepcopy(copy.deepcopy(layer).to(simulated.device))
    layer(torch.eye(3)).sum().backward()
    moved(torch.eye(3, device=simulated.device)).sum().backward()
    assert moved[0].weight.grad.device == simulated.device
    assert torch.equal(moved[0].weight.grad.cpu(), layer[0].weight.grad)
    assert torch.ones(2, device=simulated.device).unsqueeze_(0).shape == (1, 2)
