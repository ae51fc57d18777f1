"""Which images belong together, such as one patient's, from the names of their files."""

import re
from collections.abc import Sequence
from pathlib import Path

from capsx.core.errors import CapsxError


def groups_from_names(paths: Sequence[str], pattern: str) -> list[str]:
    """What the pattern's first parentheses match in each file's name; or else the whole match."""
    try:
        compiled = re.compile(str(pattern))
    except re.error as error:
        raise CapsxError(f"group_pattern={pattern!r} is no regular expression: {error}.") from error
    groups = []
    for path in paths:
        match = compiled.search(Path(path).name)
        group = match[1 if compiled.groups else 0] if match else None
        if not group:
            raise CapsxError(
                f"group_pattern={pattern!r} finds no group in the name of {path}. For names such "
                "as patient12_left.png, write ^[^_]+."
            )
        groups.append(group)
    return groups
