import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import foreign
from support.foreign import IMAGES, SIDE, J, make
from support.helpers import noise, read_csv

import capsx
from capsx.adapt.factory import from_factory
from capsx.core import ArrayDataset

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


FACTORY = f"{Path(foreign.__file__)}:Parallel"


def test_rank_benchmark_and_doctor_take_a_factory(cli, tmp_path):
    data = ArrayDataset(noise(24, 1, SIDE, SIDE), torch.arange(24) % J, "abcdef")
    np.savez(
        tmp_path / "d.npz",
        images=data.images.numpy(),
        labels=data.labels.numpy(),
        classes=data.classes,
    )
    common = ("--dataset", tmp_path / "d.npz", "--out")
    assert cli("rank", FACTORY, "--class", "b", *common, tmp_path / "r").status == 0
    assert all(row["ssim"] for row in read_csv(tmp_path / "r/ranking.csv"))
    cells = ("--explainer", "vote-map", "--metric", "model-sensitivity")
    assert cli("benchmark", "--model", FACTORY, *cells, *common, tmp_path / "b").status == 0
    assert {row["status"] for row in read_csv(tmp_path / "b/results.csv")} == {"ok"}


def test_doctor_names_each_bug(cli, checkpoint, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import capsx, torch\nfrom support import foreign\n"
        "def make():\n    return capsx.wrap(foreign.Parallel(), torch.rand(1, 20, 20))\n"
    )
    report = cli("doctor", f"{tmp_path}/mine.py:make").out
    found = [line.split("FOUND  ")[1] for line in report.splitlines() if "FOUND" in line]
    assert found == ["lost batch axis", "scores already softmaxed"]
    healthy = cli("doctor", checkpoint)
    assert (
        healthy.status == 0
        and "no     batch dependence" in healthy.out
        and "FOUND" not in healthy.out
    )


def test_bad_factories_and_weights(refused, tmp_path):
    torch.save(make("cnn"), tmp_path / "whole.pt")
    torch.save(make("Base").state_dict(), tmp_path / "other.pt")
    (tmp_path / "broken.py").write_text("import no_such_module")
    assert "Python objects" in refused("doctor", FACTORY, "--weights", tmp_path / "whole.pt")
    assert "do not fit" in refused("doctor", FACTORY, "--weights", tmp_path / "other.pt")
    assert "No such file" in refused("doctor", FACTORY, "--weights", tmp_path / "none.pt")
    assert "Did you mean 'Parallel'" in refused("doctor", FACTORY[:-1])
    assert "no_such_module" in refused("doctor", f"{tmp_path}/broken.py:make")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A user's folder, whose modules are forgotten afterwards."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield tmp_path
    for name in ("late_parts", "later_parts"):
        sys.modules.pop(name, None)


LATE_IMPORTS = """
from torch import nn

class Net(nn.Sequential):
    def forward(self, x):
        from later_parts import CLASSES
        return super().forward(x)[:, :CLASSES]

def make():
    from late_parts import layers
    return Net(*layers())
"""


def test_a_factory_and_its_forward_may_import_siblings_late(folder):
    (folder / "late_parts.py").write_text("from support.foreign import cnn as layers")
    (folder / "later_parts.py").write_text("CLASSES = 4")
    (folder / "net.py").write_text(LATE_IMPORTS)
    model = from_factory(f"{folder}/net.py:make", None, [IMAGES[0]])
    del sys.modules["later_parts"]  # so that forward must find it again, after loading is over
    assert model(IMAGES[:2]).shape == (2, 4)


def test_an_edit_that_keeps_the_files_time_and_length_is_seen(folder):
    file = folder / "net.py"
    for classes in (4, 6):
        layers = f"nn.Conv2d(1, 2, 19), nn.Flatten(), nn.Linear(8, {classes})"
        file.write_text(f"from torch import nn\ndef make():\n    return nn.Sequential({layers})\n")
        os.utime(file, (1e9, 1e9))
        assert from_factory(f"{file}:make", None, [IMAGES[0]]).num_classes == classes


def test_the_size_of_a_network_that_takes_any_is_not_guessed(folder):
    (folder / "pooled.py").write_text(
        "from torch import nn\ndef make():\n    return nn.Sequential(nn.Conv2d(1, 4, 3), "
        "nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))\n"
    )
    factory = f"{folder}/pooled.py:make"
    assert from_factory(factory, None, [noise(1, 30, 30)]).input_shape == (1, 30, 30)
    with pytest.raises(capsx.CapsxError, match="cannot tell the size"):
        from_factory(factory, None, [noise(1, 300, 300)])
    with pytest.raises(capsx.CapsxError, match="example=images"):
        capsx.load(factory)
