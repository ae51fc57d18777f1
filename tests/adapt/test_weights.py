import argparse
from pathlib import Path

import numpy as np
import pytest
import torch
from support import foreign, reference
from support.foreign import IMAGES, make
from support.foreign_truth import true_caps_cam
from support.helpers import close, save_image

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


FACTORY = f"{Path(foreign.__file__)}:Parallel"


@pytest.mark.parametrize(
    "saved",
    [
        lambda network: network.state_dict(),
        lambda network: torch.nn.DataParallel(network).state_dict(),
        lambda network: {
            "optimiser": {"step": torch.ones(1)},
            "net": torch.nn.DataParallel(network).state_dict(),
            "args": argparse.Namespace(lr=0.1),
            "best": np.float64(0.9),
        },
    ],
    ids=["plain", "DataParallel", "training checkpoint"],
)
def test_a_factory_with_weights(cli, tmp_path, saved):
    network = make("Parallel")
    network.W.data *= -0.7
    torch.save(saved(network), tmp_path / "w.pt")
    image = save_image(tmp_path / "a.png", IMAGES[0])
    result = cli(
        "explain",
        FACTORY,
        image,
        "--weights",
        tmp_path / "w.pt",
        "--target",
        1,
        "--out",
        tmp_path / "o",
    )
    assert result.status == 0
    expected = reference.min_max(true_caps_cam(network, IMAGES[0], 1))
    close(np.load(tmp_path / "o/maps.npz")["caps-cam"][0], expected, 1e-3)
