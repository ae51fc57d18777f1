"""Print the lower bound of each of capsx's requirements as an exact pin, for `make test-oldest`.

The arguments are the extras to include. Where an extra asks for a newer version of a package than
capsx itself does, the extra's bound is the pin.
"""

import re
import sys
from collections.abc import Iterable

from declared_requirements import requirements_of_capsx


def pin(requirement: str) -> tuple[str, str]:
    """The package's name, and its oldest version with the marker that it may have."""
    found = re.fullmatch(r"([\w.\[\]-]+)[>=]=([\w.]+)(,[^;]+)?(;.+)?", requirement)
    if not found:
        raise ValueError(f"{requirement!r} does not start with a lower bound, as in name>=1.2.")
    name, version, _, marker = found.groups(default="")
    return name, version + marker


def oldest_pins(extras: Iterable[str]) -> list[str]:
    # The extras come last, so their bounds replace those of capsx.
    versions = dict(map(pin, requirements_of_capsx(extras)))
    return [f"{name}=={version}" for name, version in versions.items()]


if __name__ == "__main__":
    print("\n".join(oldest_pins(sys.argv[1:])))
