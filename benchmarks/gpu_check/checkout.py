"""Lets any Python run capsx from this checkout, without installing it."""

import os
import re
import tomllib
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
TEST_TOOLS = ("pytest", "hypothesis", "timm")
OPTIONAL = ("ray", "quantus", "grad-cam", "onnx2fx")
#: Requirements that capsx imports only for kinds of file that the check never opens.
FOR_OTHER_FILES = ("imagecodecs", "python-calamine")


def environment(site: Path) -> dict[str, str]:
    """Variables under which Python finds this checkout and its plugins before any installed capsx.

    Plugins are entry points, which Python reads from a package's metadata. It is written to `site`.
    """
    source = (ROOT / "capsx/__init__.py").read_text(encoding="utf-8")
    (version,) = re.findall(r'^__version__ = "(.+)"', source, re.MULTILINE)
    folder = site / f"capsx-{version}.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: capsx\nVersion: {version}\n")
    lines = []
    for group, points in PROJECT["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (folder / "entry_points.txt").write_text("\n".join(lines) + "\n")
    paths = [str(site), str(ROOT), os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def required() -> list[str]:
    names = [re.split(r"[^\w.-]", requirement)[0] for requirement in PROJECT["dependencies"]]
    return [name for name in (*names, *TEST_TOOLS) if name not in FOR_OTHER_FILES]


def version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
