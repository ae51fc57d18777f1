"""A grid's [train] table, whose inner tables apply to one data set, one architecture, or both."""

from collections.abc import Collection, Mapping
from typing import Any

from capsx import registry
from capsx.core import CapsxError
from capsx.core.errors import unknown_name
from capsx.core.options import Spec
from capsx.training.recipes import check_settings

Table = Mapping[str, Any]


def overridden(table: Table, overrides: Table) -> dict[str, Any]:
    """`table` with `overrides` on top. A plain setting wins over the inner tables' too."""
    merged = dict(table)
    for name, inner in _tables_in(table).items():
        kept = _without(inner, _settings_in(overrides))
        merged[name] = overridden(kept, _tables_in(overrides).get(name, {}))
    return {**overrides, **merged, **_settings_in(overrides)}


def check(table: Table, datasets: Collection[str]) -> None:
    """`datasets` are the grid's. Other registered ones may have tables too, which are not used."""
    architectures = registry.available("architecture")
    known = [*architectures, *registry.available("dataset"), *datasets]
    _check_settings_in(table)
    for name, inner in _tables_in(table).items():
        if name not in known:
            raise unknown_name("data set or architecture under [train]", name, known)
        _check_settings_in(inner)
        for architecture, innermost in _tables_in(inner).items():
            if name in architectures or architecture not in architectures or _tables_in(innermost):
                raise CapsxError(
                    f"[train.{name}.{architecture}] must be [train.DATASET.ARCHITECTURE], and hold "
                    "settings only."
                )
            _check_settings_in(innermost)


def settings_for(table: Table, dataset: str, architecture: str) -> tuple[str, dict[str, Any]]:
    """The recipe's name and its settings. The narrower table wins."""
    inner, architecture = _tables_in(table), Spec.name_in(architecture)
    of_dataset = inner.get(dataset) or inner.get(Spec.name_in(dataset), {})
    tables = (
        table,
        of_dataset,
        inner.get(architecture, {}),
        _tables_in(of_dataset).get(architecture, {}),
    )
    settings = {key: value for each in tables for key, value in _settings_in(each).items()}
    return settings.pop("recipe", "compact"), settings


def _check_settings_in(table: Table) -> None:
    settings = _settings_in(table)
    check_settings(settings.pop("recipe", "compact"), settings)


def _without(table: Table, keys: Collection[str]) -> dict[str, Any]:
    plain = {key: value for key, value in _settings_in(table).items() if key not in keys}
    return plain | {name: _without(inner, keys) for name, inner in _tables_in(table).items()}


def _settings_in(table: Table) -> dict[str, Any]:
    return {key: value for key, value in table.items() if not isinstance(value, Mapping)}


def _tables_in(table: Table) -> dict[str, Table]:
    return {key: value for key, value in table.items() if isinstance(value, Mapping)}
