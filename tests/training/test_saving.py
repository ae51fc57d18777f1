import pytest
import torch
from safetensors.torch import save_file

import capsx
from capsx.training.saving import reserved

TRAIN = ("train", "--architecture", "dr:types=2,channels=4", "--limit", 20, "--epochs", 1)


@pytest.mark.parametrize("write", [save_file, torch.save])
def test_other_files_are_never_replaced(refused, model, tmp_path, write):
    file = tmp_path / "theirs.safetensors"
    write({"weight": torch.ones(2)}, file)
    before = file.read_bytes()
    assert "not a capsx checkpoint" in refused(*TRAIN, "--out", file)
    with pytest.raises(capsx.CapsxError, match="not a capsx checkpoint"):
        capsx.save(model, file)
    assert file.read_bytes() == before


def test_every_earlier_checkpoint_is_kept(cli, tmp_path):
    file, versions = tmp_path / "m.safetensors", []
    for seed in range(3):
        said = cli(*TRAIN, "--seed", seed, "--out", file).err
        assert (f"m.earlier-{seed}.safetensors" in said) == (seed > 0)
        versions.append(file.read_bytes())
    assert [kept.read_bytes() for kept in sorted(tmp_path.glob("m.earlier-*"))] == versions[:2]


def test_save_keeps_another_model_and_no_copy_of_the_same(model, checkpoint, tmp_path):
    file = tmp_path / "m.safetensors"
    file.write_bytes(checkpoint.read_bytes())
    capsx.save(model, file)
    assert not list(tmp_path.glob("m.earlier-*"))
    trained = file.read_bytes()
    capsx.save(capsx.build("dr:types=2,channels=4", (1, 28, 28), 10), file)
    assert (tmp_path / "m.earlier-1.safetensors").read_bytes() == trained


def test_resume_finishes_a_retraining_but_drops_no_unfinished_run(cli, refused, tmp_path):
    file = tmp_path / "m.safetensors"
    cli(*TRAIN, "--out", file)
    earlier, command = file.read_bytes(), (*TRAIN, "--out", file, "--resume")
    assert cli(*command, "--lr", 0.1).status == 0
    assert (tmp_path / "m.earlier-1.safetensors").read_bytes() == earlier
    model = capsx.load(file)
    assert model.history["settings"]["lr"] == 0.1

    model.history["finished"] = False
    capsx.save(model, file)
    assert "lr was 0.1" in refused(*command)
    for study in (capsx.inspect, capsx.rank):
        with pytest.raises(capsx.CapsxError, match="did not finish"):
            study(model, "digits")


def test_two_trainings_cannot_share_a_file(cli, refused, tmp_path):
    with reserved(tmp_path / "m"):
        assert "Another training" in refused(*TRAIN, "--out", tmp_path / "m")
    assert cli(*TRAIN, "--out", tmp_path / "m").status == 0


def test_curves_replace_only_curves(cli, refused, tmp_path):
    command = (*TRAIN, "--validation", 0.5, "--out", tmp_path / "m")
    assert [cli(*command).status for _ in range(2)] == [0, 0]
    (tmp_path / "m-curves.csv").write_text("mine")
    assert "m-curves.csv" in refused(*command)
