"""Seeding the global generators for a while, and leaving them as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from capsx.runtime.turns import taking_turn


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generators of the CPU and of `device`, and restore them afterwards."""
    accelerators = [device] if device is not None and device.type in ("cuda", "mps") else []
    device_type = accelerators[0].type if accelerators else "cuda"
    with taking_turn(), torch.random.fork_rng(accelerators, device_type=device_type):
        # torch.manual_seed would also reseed every other device, and those are not restored.
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            torch.get_device_module(accelerator).set_rng_state(state, accelerator)
        yield


@contextmanager
def seeded_with_numpy(seed: int, device: torch.device) -> Iterator[None]:
    """`seeded`, for code that also draws from NumPy's global generator."""
    with seeded(seed, device):
        state = np.random.get_state()
        try:
            np.random.seed(seed % 2**32)
            yield
        finally:
            np.random.set_state(state)
