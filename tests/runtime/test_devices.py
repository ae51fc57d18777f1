"""Choosing a device."""

import pytest
import torch

import capsx
from capsx.runtime.devices import choose_device

ARCHITECTURES = capsx.available("architecture")


def small(architecture="dr", router=None):
    return capsx.build(
        architecture, (1, 28, 28), 4, router=router, seed=0, channels=4, types=2
    ).eval()


@pytest.mark.parametrize(
    ("cuda", "mps", "chosen"), [(2, True, "cuda"), (0, True, "mps"), (0, False, "cpu")]
)
def test_auto_is_cuda_then_mps_then_the_cpu(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr("capsx.runtime.devices.why_unusable", lambda device: None)
    assert choose_device("auto").type == chosen
