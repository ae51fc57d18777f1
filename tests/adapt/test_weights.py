import argparse
from pathlib import Path

import numpy as np
import pytest
import torch
from support import foreign, reference
from support.foreign import IMAGES, make
from support.foreign_truth import true_caps_cam
from support.helpers import close, save_image

from capsx.adapt.weights import load_weights
from capsx.core import CapsxError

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
        "--method=caps-cam",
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


def save_as_numpy(version, content, path):
    """The two versions' pickles differ in the name of one module."""
    torch.save(content, path, _use_new_zipfile_serialization=False)
    names = {1: b"numpy.core.", 2: b"numpy._core."}
    path.write_bytes(path.read_bytes().replace(names[3 - version], names[version]))
    assert names[version] + b"multiarray" in path.read_bytes()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("allowed", [[], [argparse.Namespace, np.dtype, np.ndarray]])
def test_numpy_values_beside_the_weights_are_skipped(tmp_path, version, allowed):
    saved, loaded = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    beside = {
        "scalars": [np.float32(0.5), np.int32(3), np.bool_(True), np.str_("a")],
        "arrays": [np.eye(2), np.zeros(0), np.array(["a", "bc"]), np.array([None, {}])],
        "generator": np.random.RandomState(0).get_state(),
        "by class": {np.int64(1): 0.5},
        "args": argparse.Namespace(out=Path("runs")),
    }
    save_as_numpy(version, {"model": saved.state_dict(), **beside}, tmp_path / "w.pt")
    with torch.serialization.safe_globals(allowed):
        before = set(torch.serialization.get_safe_globals())
        load_weights(loaded, tmp_path / "w.pt")
        assert set(torch.serialization.get_safe_globals()) == before
    assert torch.equal(loaded.weight, saved.weight)


@pytest.mark.parametrize(
    "content", [lambda network: network, lambda network: {"weight": np.ones((2, 3))}]
)
def test_a_refused_file_loads_once_it_is_saved_as_advised(tmp_path, content):
    saved, loaded, file = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2), tmp_path / "w.pt"
    torch.save(content(saved), file)
    before = set(torch.serialization.get_safe_globals())
    with pytest.raises(CapsxError, match=r"torch.save\(model.state_dict\(\), FILE\)"):
        load_weights(loaded, file)
    assert set(torch.serialization.get_safe_globals()) == before
    torch.save(saved.state_dict(), file)
    load_weights(loaded, file)
    assert torch.equal(loaded.weight, saved.weight)
