"""The explainers and metrics of a grid, checked and keyed."""

import contextlib
from dataclasses import dataclass
from typing import Any

from capsx import registry
from capsx.api.protocols import protocol_named
from capsx.core import CapsxError, PluginError
from capsx.core.errors import describe
from capsx.core.options import Spec
from capsx.runner.grid import Grid, sweep
from capsx.runner.keys import key_of, plugin_key
from capsx.runner.manifest import FAILED, NOT_APPLICABLE, Entry


@dataclass
class Planned:
    entry: Entry
    spec: Spec
    plugin: Any  #: an instance; None if it cannot be made


def plan_explainers(grid: Grid) -> list[Planned]:
    """Those asked for, then the controls."""
    planned = [_planned("explainer", *item) for item in _specs("explainer", grid.explainers)]
    asked = {item.entry.label for item in planned}
    planned += [
        _planned("explainer", Spec(name), False) for name in _controls() if name not in asked
    ]
    for item in planned:
        if item.plugin is not None:
            item.entry.control, item.entry.signed = (
                bool(item.plugin.control),
                bool(item.plugin.signed),
            )
    return sorted(planned, key=lambda item: item.entry.control)


def plan_metrics(grid: Grid) -> list[Planned]:
    planned = []
    for protocol in dict.fromkeys(grid.protocols):
        protocol_named(protocol)
        for spec, named in _specs("metric", grid.metrics):
            item = _planned("metric", spec, named)
            item.entry.protocol, item.entry.key = protocol, key_of(item.entry.key, protocol)
            if item.plugin is not None:
                item.entry.higher_is_better = item.plugin.higher_is_better
                item.entry.curve_axes = item.plugin.curve_axes
            planned.append(item)
    return planned


def _specs(kind: str, entries: list[Any] | None) -> list[tuple[Spec, bool]]:
    """Each spec, and whether the user named it."""
    everything = entries is None or entries == ["all"]
    specs = sweep(registry.available(kind) if everything or entries is None else entries)
    return [(spec, not everything) for spec in specs]


def _controls() -> list[str]:
    names = []
    for name in registry.available("explainer"):
        with contextlib.suppress(PluginError):  # a broken one is reported when it is asked for
            names += [name] * bool(registry.load("explainer", name).control)
    return names


def _planned(kind: str, spec: Spec, named: bool) -> Planned:
    """A mistake in what the user wrote is refused; a broken plugin fails only its own cells."""
    try:
        plugin = registry.create(kind, spec)
        return Planned(Entry(str(spec), plugin_key(kind, spec)), spec, plugin)
    except PluginError as error:
        trouble = FAILED, describe(error)
    except CapsxError as error:
        if named:
            raise
        trouble = NOT_APPLICABLE, describe(error)
    return Planned(Entry(str(spec), key_of(kind, str(spec)), trouble), spec, None)
