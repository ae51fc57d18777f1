import pytest
import torch
from support.helpers import noise, save_image

import capsx
from capsx.core import ArrayDataset
from capsx.data.summary import announce, summary


@pytest.fixture
def data():
    data = ArrayDataset(noise(3, 3, 4, 6), torch.tensor([0, 0, 1]), ["cat", "dog"])
    data.split_sizes, data.notes = {"train": 1200, "test": 3}, ["A note."]
    data.passed_over = ["x/a.psd", "x/README.md", "x/b.psd"]
    return data


def test_what_is_said(data):
    assert summary(data, "test") == [
        "data, test split: 3 colour images at 4 x 6, no masks, in 2 classes: cat (2), dog (1).",
        "  Splits: train (1,200), test (3). A note. Passed over: 2 .psd files (a.psd and others), README.md.",
    ]


def test_files_that_may_be_images_are_warned_of_in_python_too(data):
    with pytest.warns(capsx.CapsxWarning, match=r"not used: 2 .psd files \(a.psd and others\)\.$"):
        announce(data, "test")


@pytest.mark.parametrize("command", ["train", "rank", "benchmark"])
def test_every_command_says_what_it_opened(cli, checkpoint, tmp_path, command):
    for name in ("0/a", "0/b", "1/a"):
        save_image(tmp_path / f"scans/{name}.png", noise(1, 28, 28))
    arguments = {
        "train": ["--epochs", 1],
        "rank": [checkpoint, "--class", 0],
        "benchmark": ["--model", checkpoint, "--dry-run", "--metric", "density"],
    }
    said = cli(
        command, *arguments[command], "--dataset", tmp_path / "scans", "--out", tmp_path / "o"
    )
    assert "scans: 3 grey images at 28 x 28, no masks, in 2 classes: 0 (2), 1 (1)." in said.err


def test_a_mask_has_its_images_size(tmp_path):
    mask = torch.zeros(1, 40, 60)
    mask[:, :20] = 1
    for name in "ab":
        save_image(tmp_path / f"scans/{name}/x.png", noise(1, 40, 60))
        save_image(tmp_path / f"scans_masks/{name}/x.png", mask)
    data = capsx.dataset(tmp_path / "scans", image_size=20)
    assert torch.equal(data.mask(0), (torch.arange(20) < 10)[:, None].expand(20, 20))
    assert torch.equal(data.original_mask(0), mask[0] > 0)
