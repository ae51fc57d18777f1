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
    path.write_bytes(content.replace(b'"format_version":"1"', b'"format_version":"9"'))
    assert "Upgrade capsx" in explain_with(path)


def test_a_plugin_that_is_not_installed(explain_with, tmp_path):
    capsx.register("router", "mine", type("Mine", (registry.load("router", "dynamic"),), {}))
    capsx.save(capsx.build("dr", (1, 28, 28), 2, router="mine", decoder=False), tmp_path / "m")
    registry.unregister("router", "mine")
    assert "router 'mine'" in explain_with(tmp_path / "m")


def test_a_failed_write_keeps_the_old_file(model, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "m").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(capsx.CapsxError, match="No space left"):
        capsx.save(model, tmp_path / "m")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
