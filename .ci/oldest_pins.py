"""Print the lower bound of each of capsx's requirements as an exact pin, for `make test-oldest`."""

import re
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"
#: The extras that add features. The others hold contributors' tools.
EXTRAS = ("dicom", "ray")


def pin(requirement: str) -> str:
    found = re.fullmatch(r"([\w.\[\]-]+)>=([\w.]+)(,[^;]+)?(;.+)?", requirement)
    if not found:
        raise ValueError(f"{requirement!r} does not start with a lower bound, as in name>=1.2.")
    name, version, _, marker = found.groups(default="")
    return f"{name}=={version}{marker}"


def oldest_pins() -> list[str]:
    project = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
    optional = [each for extra in EXTRAS for each in project["optional-dependencies"][extra]]
    return [pin(requirement) for requirement in (*project["dependencies"], *optional)]


if __name__ == "__main__":
    print("\n".join(oldest_pins()))
