"""The nearest images on a device are the CPU's."""

import copy

import pytest
from support.helpers import close

import capsx


@pytest.mark.parametrize("data_on_device", [False, True])
def test_the_neighbours_equal_the_cpus(simulated, model, digits, data_on_device):
    images, _ = digits.batch(range(24))
    expected = capsx.similar(model, images[:2], images, target=[3, 5], batch_size=8)
    if data_on_device:
        images = images.to(simulated.device)
    on_device = copy.deepcopy(model).to(simulated.device)
    found = capsx.similar(on_device, images[:2], images, target=[3, 5], batch_size=8)
    assert not simulated.float64
    assert found.indices.equal(expected.indices) and found.same_picture.equal(expected.same_picture)
    close(found.distances, expected.distances)
    found.plot(1)
