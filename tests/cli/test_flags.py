import re
from pathlib import Path

import pytest
from support.public_api import describe_commands

import capsx
from capsx.cli.flags import FLAGS, with_flags


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Hold a share out with validation=0.1.", "Hold a share out with --validation 0.1."),
        ("ray_address= goes with backend='ray'.", "--ray-address goes with --backend ray."),
        ("No file runs/lr=3/out=a. Give wrap mean=.", "No file runs/lr=3/out=a. Give wrap mean=."),
    ],
)
def test_arguments_become_flags_and_nothing_else_changes(message, shown):
    assert with_flags(message) == shown


def test_every_flag_is_real_and_only_the_command_line_names_one():
    real = {flag for flags in describe_commands().values() for flag in flags if flag[:2] == "--"}
    assert set(FLAGS.values()) <= real
    for file in Path(capsx.__file__).parent.rglob("*.py"):
        if file.parent.name != "cli":
            named = re.findall(r"--[a-z][a-z-]+", file.read_text(encoding="utf-8"))
            assert not real & set(named), file
