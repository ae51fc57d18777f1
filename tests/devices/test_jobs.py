"""Whole jobs give the CPU's results on the simulated device. `tests/gpu` runs the same ones."""

import pytest
from support.device_cases import CASES, check_case

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


@pytest.mark.parametrize("name", CASES)
def test_a_job_equals_the_cpus(simulated, tmp_path, name):
    check_case(name, simulated.device, tmp_path, 1e-3)
    assert simulated.waits and not simulated.float64
