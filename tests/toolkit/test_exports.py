import subprocess
import sys
from pathlib import Path

from capsx import toolkit

ROOT = Path(__file__).parents[2]


def test_importing_the_toolkit_loads_no_slow_library():
    slow = {"skimage", "sklearn", "scipy", "captum", "matplotlib", "torchvision"}
    program = "import sys, capsx.toolkit; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "capsx.toolkit" in loaded and not loaded & slow


def test_the_api_reference_lists_every_name():
    lines = (ROOT / "docs/api.md").read_text().splitlines()
    prefix = "::: capsx.toolkit."
    listed = [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]
    assert sorted(listed) == sorted(toolkit.__all__)
