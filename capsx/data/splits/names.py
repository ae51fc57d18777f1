"""The names that people give to splits, and which split answers a request."""

import re
from collections.abc import Collection
from pathlib import Path

from capsx.core.errors import CapsxError, unknown_name

_SPELLINGS = {
    "train": ("train", "training"),
    "validation": ("validation", "val", "valid", "validate", "dev", "eval", "evaluation"),
    "test": ("test", "testing"),
}
#: Words that add nothing to a split's name, as in training_set, TestImages and seg_train.
_FILLER = "(?:dataset|data|set|split|images|image|imgs|img|folder|dir|seg)*"


def split_named(word: str) -> str | None:
    """The split that a name such as "Testing", "training_set" or "seg_train" stands for."""
    letters = re.sub(r"[\s_.-]", "", word).lower()
    for split, spellings in _SPELLINGS.items():
        if re.fullmatch(f"{_FILLER}(?:{'|'.join(spellings)}){_FILLER}", letters):
            return split
    return None


def split_mentioned(name: str) -> str | None:
    """The one split that is among a name's words, as in "asl_train" or "val2017".

    This is weaker evidence than `split_named`, since "bullet_train" mentions a split too.
    """
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    mentioned = {split for split in map(split_named, [name, *words]) if split}
    return mentioned.pop() if len(mentioned) == 1 else None


def choose_split(present: Collection[str], wanted: str, source: Path) -> str | None:
    """Which split to read; None for all of data that has no splits.

    Validation images stand in for a missing test split. Data that is all marked "train" was never
    divided, so it counts as having no splits. `split_notes` announces both.
    """
    split = split_named(str(wanted))
    if split is None:
        raise unknown_name("split", wanted, _SPELLINGS)
    if not present:
        return None
    if split in present:
        return split
    if split == "test" and "validation" in present:
        return "validation"
    if set(present) == {"train"}:
        return "train"
    raise CapsxError(f"{source} has no {split} split, only {' and '.join(sorted(present))}.")


def split_notes(present: Collection[str], wanted: str) -> list[str]:
    """What to tell the user of the choice that `choose_split` makes, for `Dataset.notes`."""
    if not present:
        return ["There are no splits, so the data is used whole."]
    if set(present) == {"train"}:
        return ["There is only a training split, so it is used whole and nothing is held out."]
    if split_named(str(wanted)) == "test" and "test" not in present and "validation" in present:
        return ["There is no test split, so the validation split stands in for it."]
    return []
