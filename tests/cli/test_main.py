import json
import subprocess
import sys

import pytest

import capsx


@pytest.mark.parametrize(
    "arguments", [["--help"], ["list"], ["similar", "--help"], ["train", "--help"]]
)
def test_help_and_list_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "capsx", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "capsx.registry" in imported and "torch" not in imported


def test_list(cli):
    rows = json.loads(cli("list", "explainers", "--json").out)
    assert [row["name"] for row in rows] == capsx.available("explainer")
    assert all(row["summary"] and row["package"] == "capsx" for row in rows)
    assert "Routing by agreement" in cli("list").out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --architecture drr", "Did you mean 'dr'"),
        ("train --dataset digit", "Did you mean 'digits'"),
        ("train --preset compakt", "Did you mean 'compact'"),
        ("train --router dynamic:iteration=2", "Did you mean 'iterations'"),
        ("train --recipe rankin", "Did you mean 'ranking'"),
        ("train --epochs -1", "epochs must be"),
        ("train --lr nan", "lr must be"),
        ("train --device cuda:99", "not available"),
        ("train --split tset", "'train' or 'test'"),
        ("train --seeds one", "0,1,2"),
        ("train --augment blur", "Unknown augmentation"),
        ("train --image-size 12", "--image-size"),
        ("train --image-size 224", "--image-size"),
        ("train --no-such-flag", "--no-such-flag"),
        ("benchmark --explainer caps-cam:top=1", "Did you mean 'top_z'"),
        ("benchmark --metric aopx", "Did you mean 'aopc'"),
        ("benchmark --protocol papers", "Did you mean 'paper'"),
        ("benchmark --model missing.safetensors", "missing.safetensors"),
        ("benchmark --limit 0", "limit must be"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(refused, tmp_path, command, message):
    assert message in refused(*command.split(), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_unknown_kind(refused):
    assert "Did you mean 'router'" in refused("list", "ruoter")
