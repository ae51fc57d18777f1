"""Every error that a user can cause."""

import difflib
from collections.abc import Iterable


class CapsxError(Exception):
    """Says what was given, what was expected and what to do."""


class NotApplicable(CapsxError):
    """A plugin needs something that this model or data set does not have."""


class PluginError(CapsxError):
    """A plugin cannot be loaded, or broke its contract."""


class MissingData(CapsxError):
    """A named data set's files are not on this machine."""


class WriteError(CapsxError):
    """A file cannot be written, as on a full disk."""


class CapsxWarning(UserWarning):
    """The work goes on, but its result may mislead."""


def unknown_name(what: str, name: object, known: Iterable[str], advice: str = "") -> CapsxError:
    """Build the error for a name that is not among `known`, with the nearest ones."""
    names = list(known)
    by_folded = {known_name.casefold(): known_name for known_name in names}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=3, cutoff=0.5)
    parts = [f"Unknown {what} {name!r}."]
    if nearest:
        parts.append(f"Did you mean {' or '.join(repr(by_folded[n]) for n in nearest)}?")
    listed = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    parts.append(f"Known: {listed}." if names else "There are none.")
    return CapsxError(" ".join([*parts, advice]).strip())


def describe(error: BaseException) -> str:
    """One line for an error: our own message as it is, anyone else's with its type."""
    text = " ".join(str(error).split())
    return text if isinstance(error, CapsxError) else f"{type(error).__name__}: {text}"
