import json
import os
import random
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support.helpers import save_image

import capsx
from capsx import registry


@pytest.fixture
def explain_with(refused, images, tmp_path):
    image = save_image(tmp_path / "a.png", images[0])
    return lambda path: refused("explain", path, image, "--out", tmp_path / "out")


def test_everything_comes_back(model, images, tmp_path):
    model.classes = [f"é {index}" for index in range(10)]
    capsx.save(model, tmp_path / "deep/copy.safetensors")
    before = torch.get_rng_state()
    loaded = capsx.load(tmp_path / "deep/copy.safetensors")
    assert torch.equal(before, torch.get_rng_state())
    assert torch.equal(loaded(images), model(images)) and torch.equal(
        loaded.baseline, model.baseline
    )
    for name in ("classes", "preprocessing", "blueprint", "history"):
        assert getattr(loaded, name) == getattr(model, name)


def test_missing_truncated_damaged_and_foreign_files(explain_with, checkpoint, model, tmp_path):
    content, path = checkpoint.read_bytes(), tmp_path / "model.safetensors"
    assert "No such file" in explain_with(path)
    for broken in (
        b"",
        content[:5],
        content[:-100],
        content[:-1] + bytes([content[-1] ^ 1]),
        b"hello " * 9,
    ):
        path.write_bytes(broken)
        assert "truncated, damaged" in explain_with(path)
    safetensors.torch.save_file({"weight": torch.ones(2)}, path)
    assert "not a capsx checkpoint" in explain_with(path)
    torch.save(model.state_dict(), path)
    assert "--weights" in explain_with(path)
    path.write_bytes(content.replace(b'"format_version":"3"', b'"format_version":"9"'))
    assert "Upgrade capsx" in explain_with(path)


def test_a_plugin_that_is_not_installed(explain_with, tmp_path):
    capsx.register("router", "mine", type("Mine", (registry.load("router", "dynamic"),), {}))
    capsx.save(capsx.build("dr", (1, 28, 28), 2, router="mine", decoder=False), tmp_path / "m")
    registry.unregister("router", "mine")
    assert "router 'mine'" in explain_with(tmp_path / "m")


def test_a_failed_write_keeps_the_old_file(model, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    capsx.save(model, tmp_path / "m")
    old, model.classes = (tmp_path / "m").read_bytes(), list("abcdefghij")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(capsx.CapsxError, match="No space left"):
        capsx.save(model, tmp_path / "m")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old]


def header_of(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata()


def with_description(source, target, about):
    header = {**header_of(source), "capsx": json.dumps(about)}
    safetensors.torch.save_file(safetensors.torch.load_file(source), target, header)
    return target


def test_a_model_is_written_in_the_oldest_version_that_holds_it(checkpoint, tmp_path):
    model = capsx.load(Path(__file__).parents[1] / "format-2/dr.safetensors")
    capsx.save(model, tmp_path / "ranged")
    capsx.save(capsx.build("dr", (1, 28, 28), 3, channels=4, types=2), tmp_path / "plain")
    paths = (tmp_path / "plain", tmp_path / "ranged", checkpoint)
    assert [header_of(path)["format_version"] for path in paths] == ["1", "2", "3"]


def test_version_2_opens_with_its_range_and_scores():
    folder = Path(__file__).parents[1] / "format-2"
    model = capsx.load(folder / "dr.safetensors")
    expected = torch.tensor(json.loads((folder / "expected.json").read_text())["scores"])
    assert model.preprocessing.pixel_range == (-1000, 400)
    assert torch.allclose(
        model(torch.linspace(0, 1, 784).view(1, 1, 28, 28)), expected, rtol=1e-3, atol=0
    )


def test_version_2_opens_with_its_input_statistics_and_scores():
    folder = Path(__file__).parents[1] / "format-2"
    model = capsx.load(folder / "standardised.safetensors")
    expected = torch.tensor(json.loads((folder / "expected.json").read_text())["standardised"])
    image = torch.linspace(0, 1, 784).view(1, 1, 28, 28)
    assert model.standardised(image).min() < 0
    assert torch.allclose(model(image), expected, rtol=1e-3, atol=0)


def test_a_giant_declared_model_is_refused_by_its_shapes(checkpoint, tmp_path):
    about = json.loads(header_of(checkpoint)["capsx"])
    about["input_shape"], about["preprocessing"]["size"] = [1, 4000, 4000], [4000, 4000]
    with pytest.raises(capsx.CapsxError, match="declares has .* but the file holds"):
        capsx.load(with_description(checkpoint, tmp_path / "m", about))


def test_an_architecture_that_needs_real_values_still_loads(images, tmp_path):
    class Eager(registry.load("architecture", "dr")):
        def __init__(self, input_shape, num_classes, router="dynamic"):
            super().__init__(
                input_shape, num_classes, router, channels=int(torch.tensor(8)), types=2
            )

    capsx.register("architecture", "eager", Eager)
    Eager.presets = {}
    model = capsx.build("eager", (1, 28, 28), 2).eval()
    capsx.save(model, tmp_path / "m")
    assert torch.equal(capsx.load(tmp_path / "m")(images), model(images))


def test_random_damage_gives_a_model_or_a_refusal(checkpoint, tmp_path):
    generator, path, sound = random.Random(0), tmp_path / "m", checkpoint.read_bytes()
    nonsense = [None, -1, 0, 10**12, 1.5, "", "x", [], [1, 2], {}, True]
    refusals = 0
    for attempt in range(160):
        if attempt % 2:
            damaged = bytearray(sound)
            header_length = int.from_bytes(sound[:8], "little")
            damaged[generator.randrange(header_length)] = generator.randrange(128)
            path.write_bytes(damaged)
        else:
            about = json.loads(header_of(checkpoint)["capsx"])
            part = generator.choice([about, about["options"], about["preprocessing"]])
            part[generator.choice(sorted(part))] = generator.choice(nonsense)
            with_description(checkpoint, path, about)
        try:
            model = capsx.load(path)
        except capsx.CapsxError:
            refusals += 1
        else:
            assert model(torch.zeros(1, 1, 28, 28)).shape == (1, 10)
    assert refusals > 80


def test_an_unfinished_checkpoint_is_announced_once(cli, model, images, tmp_path):
    path, image = tmp_path / "m", save_image(tmp_path / "a.png", images[0])
    model.history["finished"] = False
    capsx.save(model, path)
    grid = ("--explainer", "centre", "--metric", "deletion", "--limit", 2, "--dry-run")
    for command in (("explain", path, image), ("benchmark", "--model", path, *grid)):
        result = cli(*command, "--out", tmp_path / command[0])
        assert result.err.count("did not finish") == 1 and "--resume" in result.err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_path_that_is_not_utf8(model, images, tmp_path):
    path = tmp_path / os.fsdecode(b"mod\xe8le.safetensors")
    capsx.save(model, path)
    assert torch.equal(capsx.load(path)(images), model(images))
