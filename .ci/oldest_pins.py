"""Print the lower bound of each of capsx's requirements as an exact pin, for `make test-oldest`."""

import re

from declared_requirements import requirements_of_capsx

#: The extras that add features. The others hold contributors' tools.
EXTRAS = ("dicom", "nifti", "ray")


def pin(requirement: str) -> str:
    found = re.fullmatch(r"([\w.\[\]-]+)>=([\w.]+)(,[^;]+)?(;.+)?", requirement)
    if not found:
        raise ValueError(f"{requirement!r} does not start with a lower bound, as in name>=1.2.")
    name, version, _, marker = found.groups(default="")
    return f"{name}=={version}{marker}"


def oldest_pins() -> list[str]:
    return [pin(requirement) for requirement in requirements_of_capsx(EXTRAS)]


if __name__ == "__main__":
    print("\n".join(oldest_pins()))
