from contextlib import suppress

import pytest
import torch
from torch import nn

from capsx.runtime.torch_internals import count_hooks
from capsx.runtime.watching import StopPass, autograd_steps, watching_modules


class Forgiving(nn.Module):
    def __init__(self):
        super().__init__()
        self.unfit, self.block = nn.Linear(5, 5), nn.Sequential(nn.ReLU())

    def forward(self, values):
        with suppress(Exception):
            self.unfit(values)
        return self.block(values) + 1


def test_each_call_gets_its_own_output_though_one_failed():
    network, values, ended = Forgiving(), torch.tensor([-1.0, 2.0]), []
    with watching_modules(dict(network.named_modules()), on_end=ended.append) as running:
        network(values)
    assert not running
    assert [(call.name, call.output.tolist()) for call in ended] == [
        ("block.0", [0, 2]),
        ("block", [0, 2]),
        ("", [1, 3]),
    ]
    assert all(call.given is values for call in ended)


def test_a_pass_stops_through_the_networks_own_handler_and_leaves_no_hook():
    def stop(call):
        raise StopPass

    network = Forgiving()
    with pytest.raises(StopPass), watching_modules({"unfit": network.unfit}, on_start=stop):
        network(torch.zeros(2))
    assert count_hooks(network) == 0


def test_autograd_is_followed_as_far_as_it_is_told():
    first = torch.ones(1, requires_grad=True).exp()
    second = first.sin()
    last = second.cos()
    assert autograd_steps(last, {second.grad_fn}) == [last.grad_fn, second.grad_fn]
    assert first.grad_fn in autograd_steps(last)
