"""The robustness, shortcut and capsule-type sections, through `capsx.inspect` and its command."""

import json

import pytest
import torch
from PIL import Image
from support import foreign
from support.helpers import noise, save_image
from support.rule_models import Rule

import capsx
from capsx.core import ArrayDataset

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
QUICK = {"duplicates": False, "routing": False}


def stored(folder):
    return json.loads((folder / "inspect.json").read_text(), parse_constant=pytest.fail)


def test_the_command_writes_all_three_sections(cli, checkpoint, tmp_path):
    Image.new("LA", (6, 3), (255, 200)).save(tmp_path / "stamp.png")
    options = ["--shortcut", tmp_path / "stamp.png", "--shortcut-region", "0,0,1,0.3"]
    options += ["--limit", 30, "--no-routing", "--no-duplicates", "--out", tmp_path / "out"]
    result, found = cli("inspect", checkpoint, *options), stored(tmp_path / "out")
    accuracy = found["classification"]["accuracy"]
    assert found["robustness"]["accuracy"] == found["shortcut"]["accuracy"] == accuracy
    assert (found["shortcut"]["seen_size"], found["capsule_types"]["images"]) == ([3, 6], 30)
    assert f"The stamp changes {found['shortcut']['test']['changes']} of 30" in result.out
    page = (tmp_path / "out/report.html").read_text()
    assert all(f"<h2>{name}</h2>" in page for name in ("Capsule types", "Robustness", "Shortcut"))


def test_sections_can_be_left_out(cli, checkpoint, tmp_path):
    options = ["--no-robustness", "--no-capsule-types", "--no-routing", "--no-duplicates"]
    cli("inspect", checkpoint, *options, "--limit", 10, "--out", tmp_path)
    assert [stored(tmp_path)[key] for key in ("robustness", "capsule_types", "shortcut")] == [
        None
    ] * 3


def test_bad_input_is_refused_before_any_work(refused, checkpoint, tmp_path):
    command = ("inspect", checkpoint, "--limit", 10, "--out", tmp_path / "out")
    assert "--shortcut-region reaches outside" in refused(*command, "--shortcut-region", "0,0,9,9")
    assert "Cannot read the image" in refused(*command, "--shortcut", tmp_path / "none.png")
    assert not (tmp_path / "out").exists()
    never_run = Rule(lambda images: pytest.fail("The model ran."))
    data = ArrayDataset(noise(4, 1, 28, 28), torch.arange(4) % 2, "ab")
    for options in ({"shortcut": torch.ones(40, 40)}, {"robustness_images": 0}):
        with pytest.raises(capsx.CapsxError, match=next(iter(options))):
            capsx.inspect(never_run, data, **options)


def test_folds_of_colour_scans_are_tested_out_of_fold(cli, tmp_path):
    for index in range(12):
        save_image(tmp_path / f"scans/{'ab'[index % 2]}/{index}.png", noise(3, 28, 28, seed=index))
    data, out = capsx.dataset(tmp_path / "scans"), tmp_path / "dr.safetensors"
    options = ("--architecture", "dr:channels=4,types=2,decoder=false", "--epochs", 1, "--folds", 2)
    assert cli("train", *options, "--dataset", tmp_path / "scans", "--out", out).status == 0
    found = capsx.inspect(out, data, shortcut=Image.new("RGB", (5, 5), "red"), **QUICK)
    assert found.robustness.accuracy == found.shortcut.accuracy == found.classification.accuracy
    assert (found.capsule_types.fold, found.capsule_types.images) == (1, 6)


def test_a_wrapped_ordinary_network(tmp_path):
    images = noise(12, 1, foreign.SIDE, foreign.SIDE)
    model = capsx.wrap(foreign.make("cnn"), images)
    data = torch.utils.data.TensorDataset(images, torch.arange(12) % foreign.J)
    found = capsx.inspect(model, data, tmp_path, shortcut=torch.ones(3, 4, 4), **QUICK)
    assert found.robustness.accuracy == found.shortcut.accuracy == found.classification.accuracy
    assert "no capsule" in (tmp_path / "report.html").read_text()


def test_the_conclusion_opens_with_a_shift_that_does_more_harm_than_any_corruption(checkpoint):
    data = capsx.dataset("digits", split="test", limit=60)
    found = capsx.inspect(checkpoint, data, analyses=["viewpoint", "robustness"])
    worst = min(found.viewpoint.views, key=lambda view: view.accuracy.value)
    assert worst.accuracy.value < min(each.accuracy.value for each in found.robustness.corrupted)
    opening = next(line for line in found.printed_lines if line.startswith("The greatest loss"))
    assert worst.name in opening and f"to {worst.accuracy.value:.1%}" in opening
