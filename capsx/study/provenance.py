"""What a page was made from, so that a printed or copied one can be traced."""

from collections.abc import Sequence

from capsx import __version__
from capsx.core import Architecture, Dataset
from capsx.data.splits.sampling import Limited
from capsx.data.views import View


def provenance(models: Sequence[Architecture], data: Dataset) -> dict[str, str]:
    """The `about` of a page on which these models scored this data."""
    files = [model.loaded_from or f"none ({model.name} was given in memory)" for model in models]
    return {
        "Checkpoint" if len(models) == 1 else "Checkpoints": ", ".join(dict.fromkeys(files)),
        "Data": data.name,
        "Split": data.split_name or "none named",
        "Images": _images(data),
        "capsx": __version__,
    }


def _images(data: Dataset) -> str:
    """How many there are, and why they are not as many as a limit asked for."""
    whole = data
    while isinstance(whole, View) and not isinstance(whole, Limited):
        whole = whole.source
    count = f"all {len(data):,}" if len(data) == len(whole) else f"{len(data):,} of {len(whole):,}"
    if not isinstance(whole, Limited):
        return count
    return f"{count} that the limit drew from {len(whole.source):,}"
