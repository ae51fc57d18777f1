"""One list of classes for all the splits of a data set."""

import re
import warnings
from collections.abc import Collection, Mapping

from capsx.core.errors import CapsxWarning

_MOST_NAMED = 8


def shared_spellings(classes: Mapping[str, Collection[str]], source: object) -> dict[str, str]:
    """Given each split's classes, the one spelling of every name. Warns where splits disagree.

    Names that differ only in case or spacing are one class, spelt as in the training split,
    unless a single split has both: "A" and "a" may be two letters.
    """
    splits = sorted(classes, key=lambda split: split != "train")
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for split in splits for name in classes[split]):
        alike.setdefault(re.sub(r"\s|_|(?<=\w)-", "", name.casefold()), []).append(name)
    spellings: dict[str, str] = {}
    joined, apart = [], []
    for names in alike.values():
        together = any(len(set(names) & set(classes[split])) > 1 for split in splits if names[1:])
        spellings |= {name: name if together else names[0] for name in names}
        if len(names) > 1 and not together:
            joined.append(" and ".join(map(repr, names)))
        elif together and len(names[0]) > 2:
            apart.append(" and ".join(map(repr, names)))

    doubts = []
    if joined:
        doubts.append(f"Names that differ between splits are read as one class: {_some(joined)}.")
    if apart:
        doubts.append(f"Names that differ only in case or spacing are two classes: {_some(apart)}.")
    for split in splits:
        present = {spellings[name] for name in classes[split]}
        if missing := [repr(n) for n in dict.fromkeys(spellings.values()) if n not in present]:
            doubts.append(f"The {split} split has no images of {_some(missing)}.")
    if doubts:
        warnings.warn(f"{source}: {' '.join(doubts)}", CapsxWarning, stacklevel=2)
    return spellings


def _some(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
