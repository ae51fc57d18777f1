import pytest
import torch
from support.foreign import IMAGES, J, make
from support.foreign_truth import run_alone
from support.helpers import close

import capsx

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


@pytest.mark.parametrize(
    "name",
    ["ByPosition", "Parallel", "DimensionsFirst", "Scrambled", "ScrambledParallel", "FiveAxes"],
)
def test_decoders_decode_any_classes_whatever_label_they_take(name):
    network = make(name)
    result = capsx.explain(capsx.wrap(network, IMAGES), IMAGES[:1], "squash-ranking", target=2)
    rival = max(set(range(J)) - {2}, key=lambda j: run_alone(network, IMAGES[:1])[0, j])
    layers = network.reconstruction.layers if name == "Scrambled" else network.decoder
    for panel, classes in {"own": [2], "rival": [rival], "joint": [2, rival]}.items():
        masked = network.v * torch.eye(J)[classes].sum(dim=0)[:, None]
        close(
            result.panels[panel].flatten(1),
            layers(masked.sum(1) if name == "FiveAxes" else masked.flatten(1)),
        )
