import io
import os
import shutil
import sys

import pytest
from support.helpers import noise, save_image

from capsx.cli.main import main
from capsx.runtime.text_output import show


@pytest.mark.parametrize("recorded", [True, False])
def test_explain_replaces_its_figures(cli, refused, checkpoint, images, tmp_path, recorded):
    files = [save_image(tmp_path / f"{name}.png", images[0]) for name in "ab"]
    out = tmp_path / "o"
    cli("explain", checkpoint, *files, "--out", out)
    save_image(out / "3-mine.png", images[0])
    if not recorded:
        shutil.rmtree(out / ".capsx")
    assert "outputs of capsx explain" in refused("rank", checkpoint, "--limit", 9, "--out", out)
    cli("explain", checkpoint, files[1], "--out", out)
    assert {file.name for file in out.glob("*.png")} == {"1-b.png", "3-mine.png", "overview.png"}


@pytest.mark.parametrize(
    "arguments",
    [
        ("explain", "MODEL", "--dataset", "digits", "--index", 0),
        ("inspect", "MODEL", "--limit", 20, "--analysis", "classification"),
        (
            "benchmark",
            "--model",
            "MODEL",
            "--explainer",
            "ink",
            "--metric",
            "density",
            "--limit",
            4,
        ),
    ],
    ids=lambda arguments: arguments[0],
)
def test_no_edit_is_lost_with_the_record_gone(cli, checkpoint, tmp_path, arguments):
    command = [checkpoint if each == "MODEL" else each for each in arguments]
    assert cli(*command, "--out", tmp_path).status == 0
    edited = set()
    for file in tmp_path.glob("[!.]*.*"):
        file.write_bytes(file.read_bytes() + b" \n")
        edited.add(file.read_bytes())
    shutil.rmtree(tmp_path / ".capsx")
    assert cli(*command, "--out", tmp_path).status == 0
    assert edited <= {file.read_bytes() for file in tmp_path.glob("[!.]*.*")}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8_and_an_ascii_console(cli, tmp_path, monkeypatch):
    odd = os.fsdecode(b"caf\xe9")
    data, model = tmp_path / odd, tmp_path / f"{odd}.safetensors"
    for seed, name in enumerate([odd, "tea"] * 2):
        save_image(data / name / f"{odd}{seed}.png", noise(1, 20, 20, seed=seed))
    small = ("--architecture", "dr:types=2,channels=4,decoder=false", "--epochs", 1)
    seen = ("--dataset", data, "--include-seen")
    assert cli("train", *small, "--dataset", data, "--out", model).status == 0
    assert "caf\\xe90.png" in cli("explain", model, data, "--out", tmp_path / "maps").out
    assert cli("rank", model, *seen, "--out", tmp_path / "rank").status == 0
    assert "caf\\xe9/caf\\xe90.png" in (tmp_path / "rank/ranking.csv").read_text()

    console = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", console)
    grid = ["--model", model, *seen, "--explainer", "ink", "--metric", "deletion"]
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, ["benchmark", *grid, "--out", tmp_path / f"{odd}-run"])))
    show("drop ↓")
    assert b"deletion v" in console.buffer.getvalue()
    assert console.buffer.getvalue().endswith(b"drop v\n") and console.errors == "strict"
