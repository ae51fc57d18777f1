"""Counts, lists and cut names, as every message and page words them."""

from collections.abc import Iterable


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """As `1 image` or `1,200 images`."""
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def listed(names: Iterable[str], most: int | None = None, last_word: str = "and") -> str:
    """As `a, b and c`. A list of more than `most` names ends as `a, b and 7 more`."""
    items = list(names)
    if most is not None and len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return f"{', '.join(items[:-1])} {last_word} {items[-1]}" if items[1:] else "".join(items)


def the_classes(names: Iterable[str], most: int | None = None) -> str:
    """As `the class 'a'` or `the classes 'a' and 'b'`."""
    quoted = list(map(repr, names))
    return f"the {'class' if len(quoted) == 1 else 'classes'} {listed(quoted, most)}"


def cut_name(name: str, index: int, longest: int) -> str:
    """A class's name in at most `longest` characters. A cut one keeps its index, to stay distinct."""
    return name if len(name) <= longest else f"#{index} {name}"[: longest - 1] + "…"
