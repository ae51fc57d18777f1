"""Tests on the simulated device, which need a process of their own: `pytest tests/devices`."""

import pytest
from support import simulated_device


@pytest.fixture(scope="session", autouse=True)
def simulated_backend():
    if not simulated_device.SUPPORTED:
        pytest.skip("this torch is too old for a backend written in Python")
    simulated_device.register()


@pytest.fixture
def simulated():
    with simulated_device.simulate() as simulation:
        yield simulation
