import csv

import numpy as np
import torch
from PIL import Image

from capsx import registry
from capsx.api.models import takes_router

#: The options of a `dr` that trains in seconds.
SMALL = {"channels": 12, "types": 3, "primary_dim": 4, "class_dim": 6}
#: Fewer samples for the methods that draw many.
QUICK = {
    "lime": {"samples": 32},
    "anchors": {"samples": 8, "precision": 0.7},
    "rise": {"samples": 16},
    "smoothgrad": {"samples": 5},
    "occlusion": {"stride": 7},
}


def tiny_or(architecture, **options):
    """For `build`: the architecture's `tiny` preset, which downloads nothing, or else `options`."""
    has_tiny = "tiny" in registry.load("architecture", architecture).presets
    return {"preset": "tiny"} if has_tiny else options


def shape_for(architecture):
    """A small input with as many axes as the architecture takes."""
    axes = registry.load("architecture", architecture).spatial_axes
    return {1: (1, 100), 2: (1, 28, 28), 3: (1, 12, 10, 9)}[2 if 2 in axes else min(axes)]


def routers_of(architecture):
    return registry.available("router") if takes_router(architecture) else [None]


def close(actual, expected, tolerance=1e-4):
    """Equal to within a share of the largest expected magnitude."""
    expected = torch.as_tensor(expected).detach().double()
    limit = tolerance * float(expected.abs().max())
    torch.testing.assert_close(
        torch.as_tensor(actual).detach().double(), expected, rtol=0, atol=limit
    )


def noise(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def as_bytes(image):
    return (image * 255).round().to(torch.uint8)


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.squeeze(as_bytes(image).permute(1, 2, 0).numpy())).save(path)
    return path


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))
