"""The names that people give to splits."""

from collections.abc import Collection
from pathlib import Path

from capsx.core.errors import CapsxError, unknown_name

_SPELLINGS = {
    "train": ("train", "training"),
    "validation": ("validation", "val", "valid", "dev"),
    "test": ("test", "testing"),
}


def split_named(word: str) -> str | None:
    folded = word.strip().lower()
    return next((split for split, spellings in _SPELLINGS.items() if folded in spellings), None)


def choose_split(present: Collection[str], wanted: str, source: Path) -> str | None:
    """Which split to read; None for all. Validation images stand in for a missing test split."""
    split = split_named(str(wanted))
    if split is None:
        raise unknown_name("split", wanted, _SPELLINGS)
    if len(present) < 2:
        return next(iter(present), None)
    if split == "test" and split not in present:
        split = "validation"
    if split not in present:
        raise CapsxError(f"{source} has no {split} split, only {' and '.join(sorted(present))}.")
    return split
