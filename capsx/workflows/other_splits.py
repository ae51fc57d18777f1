"""The splits of a data set beside the one that is open."""

from contextlib import suppress
from pathlib import Path

from capsx import api
from capsx.core import CapsxError, Dataset
from capsx.data.splits import split_named


def open_other_splits(
    data: Dataset, name: str, root: Path | None, split: str, pixel_range: str | None
) -> dict[str, Dataset]:
    """Those that can be opened. `data` is what the other arguments gave."""
    if data.unsplit:
        return {}
    # Where the reader does not list its splits, asking for `validation` could give a stand-in.
    present = list(data.split_sizes) or ["train", "test"]
    opened = split_named(split)
    if opened == "test" and "test" not in present:
        opened = "validation"
    others = {}
    for other in present:
        if other != opened:
            with suppress(CapsxError):
                others[other] = api.dataset(name, root, other, pixel_range=pixel_range)
    return others
