"""Link what capsx requires, and nothing else, from this environment into a folder.

Installing torch again takes minutes. With the folder on its path, a new environment has the
packages that a user's install would bring, and lacks the extras and the contributors' tools.
"""

import argparse
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from declared_requirements import requirements_of_capsx
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def applying(requirements: Iterable[str], extra: str = "") -> list[Requirement]:
    """Those whose markers hold on this machine, when `extra` is asked for."""
    parsed = map(Requirement, requirements)
    return [each for each in parsed if not each.marker or each.marker.evaluate({"extra": extra})]


def needed_packages(requirements: Iterable[str]) -> set[str]:
    """The names of the required packages, of those that they require, and so on."""
    waiting = applying(requirements)
    seen: set[tuple[str, str]] = set()
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                waiting += applying(metadata.requires(name) or [], extra)
    return {name for name, _ in seen}


def link_package(name: str, folder: Path) -> None:
    package = metadata.distribution(name)
    # Scripts lie outside site-packages, and every package shares its __pycache__.
    top_level = {file.parts[0] for file in package.files} - {"..", "__pycache__"}
    for entry in top_level:
        if not (folder / entry).is_symlink():  # a namespace, such as nvidia, has several owners
            (folder / entry).symlink_to(package.locate_file(entry))


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("extras", nargs="*", help="extras of capsx whose packages are linked too")
    arguments = options.parse_args()
    arguments.folder.mkdir()
    for name in needed_packages(requirements_of_capsx(arguments.extras)):
        link_package(name, arguments.folder)


if __name__ == "__main__":
    main()
