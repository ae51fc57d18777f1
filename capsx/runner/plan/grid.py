"""What a benchmark is asked to cross, from a TOML file, flags or keyword arguments."""

import dataclasses
import itertools
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from capsx import registry
from capsx.api.passes import LARGEST_BATCH_SIZE
from capsx.core import CapsxError
from capsx.core.errors import unknown_name
from capsx.core.options import Spec, check_options, in_range
from capsx.core.seeds import LARGEST_SEED
from capsx.core.tasks.naming import task_from
from capsx.data.listing.text import read_text
from capsx.data.splits.folds import check_fold_count
from capsx.runner.plan import train_table
from capsx.runner.results.manifest import checked_display_names

NONE = "none"
MAX_SWEEP = 1000
MAX_AXIS = 10_000
_AXES = (
    *("datasets", "models", "weights", "architectures", "routers", "seeds"),
    *("explainers", "metrics", "protocols", "analyses"),
)


@dataclass
class Grid:
    """An axis left as None takes its default, which docs/benchmarking.md lists for each key."""

    datasets: list[Any] = field(default_factory=lambda: ["digits"])
    models: list[Any] = field(default_factory=list)
    weights: list[Any] = field(default_factory=list)
    architectures: list[Any] | None = None
    routers: list[Any] | None = None
    preset: str | None = None
    seeds: list[int] = field(default_factory=lambda: [0])
    explainers: list[Any] | None = None
    metrics: list[Any] | None = None
    protocols: list[str] = field(default_factory=lambda: ["default"])
    limit: int | None = None
    split: str = "test"
    data_root: Any = None
    image_size: Any = None
    batch_size: int = 64
    seed: int = 0
    train: dict[str, Any] = field(default_factory=dict)
    pixel_range: Any = None
    folds: int | None = None
    names: dict[str, str] = field(default_factory=dict)
    analyses: list[Any] | None = None
    include_seen: bool = False
    task: str | None = None

    @property
    def images_per_cell(self) -> int:
        return self.limit or (20 if self.explainers is None else 100)

    @property
    def has_cells(self) -> bool:
        """False if the models are only to be trained, classified and compared."""
        return not (means_none("explainer", self.explainers) or means_none("metric", self.metrics))


def means_none(kind: str, asked: list[Any] | None) -> bool:
    """A plugin that is called "none" comes first."""
    return asked == [NONE] and NONE not in registry.available(kind)


def make_grid(source: Any, overrides: Mapping[str, Any]) -> Grid:
    """From a TOML path, a mapping or nothing; `overrides` that are not None win."""
    values = dict(source) if isinstance(source, Mapping) else _read(source) if source else {}
    known = [key.name for key in dataclasses.fields(Grid)]
    for key in (*values, *overrides):
        if key not in known:
            raise unknown_name("grid key", key, known)
    for train in (values.get("train"), overrides.get("train")):
        if not isinstance(train, Mapping | None):
            raise CapsxError(f"train must be a table of settings such as epochs, got {train!r}.")
    train = train_table.overridden(values.get("train") or {}, overrides.get("train") or {})
    names = checked_display_names(values.get("names"))
    names |= checked_display_names(overrides.get("names"))
    values |= {key: value for key, value in overrides.items() if value is not None}
    values |= {"train": train, "names": names}
    if values.get("folds") is not None:
        values.setdefault("split", "train")  # so that no model is trained on a test split unasked
    for axis in _AXES:
        if axis in values:
            values[axis] = _as_list(axis, values[axis])
    check_options(Grid, values, "the grid")
    grid = Grid(**values)
    if grid.metrics == []:
        raise CapsxError(
            'The list of metrics is empty. Leave that key out for all, or give "none" to compare '
            "the models alone."
        )
    if not (grid.datasets and grid.seeds and grid.protocols) or grid.routers == []:
        raise CapsxError("An axis of the grid is empty, so it has no cells. Leave that key out.")
    task_from(grid.task)  # it refuses an unknown name
    if grid.limit is not None:
        in_range("limit", grid.limit, 1)
    in_range("batch_size", grid.batch_size, 1, LARGEST_BATCH_SIZE)
    for seed in (grid.seed, *grid.seeds):
        in_range("A seed", seed, 0, LARGEST_SEED)
    if grid.folds is not None:
        check_fold_count(grid.folds)
        if grid.models:
            raise CapsxError(
                "folds= trains a model for each fold, and a given model may have seen any image. "
                "Leave out models= or folds=."
            )
    return grid


def _as_list(axis: str, value: Any) -> list[Any]:
    if axis == "models" and isinstance(value, Mapping):
        return list(value.items())  # (label, model)
    if not isinstance(value, list | tuple | range):
        return [value]
    if value[MAX_AXIS:]:
        raise CapsxError(f"The grid has more than {MAX_AXIS:,} {axis}, which is the limit.")
    return list(value)


def _read(file: str | os.PathLike[str]) -> dict[str, Any]:
    path = Path(file).expanduser()
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise CapsxError(f"{path} is not valid TOML: {error}.") from error
    if not values:
        raise CapsxError(f"{path} is empty. To run the default grid, give no file.")

    def beside_the_grid(item: Any) -> Any:
        if not isinstance(item, str) or Spec.name_in(item) in registry.available("dataset"):
            return item
        file_part = Spec.name_in(item)  # as in `net.py:make`
        return str(path.parent / item) if os.path.exists(path.parent / file_part) else item

    for key in ("datasets", "models", "weights", "data_root"):
        if isinstance(values.get(key), list):
            values[key] = [beside_the_grid(item) for item in values[key]]
        elif key in values:
            values[key] = beside_the_grid(values[key])
    return values


def sweep(entries: list[Any]) -> list[Spec]:
    """Each entry as specs: `{name = "caps-cam", top_z = [2, 4]}` gives two."""
    specs = []
    for entry in entries:
        if not isinstance(entry, Mapping):
            specs.append(Spec.parse(entry))
            continue
        options = {key: v if isinstance(v, list | tuple) else [v] for key, v in entry.items()}
        if "name" not in options:
            raise CapsxError(f"The grid's entry {dict(entry)} needs a name.")
        combinations = list(itertools.islice(itertools.product(*options.values()), MAX_SWEEP + 1))
        if not 0 < len(combinations) <= MAX_SWEEP:
            raise CapsxError(f"The entry for {entry['name']} must give 1 to {MAX_SWEEP} settings.")
        for values in combinations:
            chosen = dict(zip(options, values, strict=True))
            specs.append(Spec.parse(chosen.pop("name"), **chosen))
    return list({str(spec): spec for spec in specs}.values())
