"""The explainers, metrics and analyses of a grid, checked and keyed."""

import contextlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from capsx import registry
from capsx.api.protocols import protocol_named
from capsx.core import Analysis, CapsxError, CapsxWarning, Explainer, Metric, PluginError
from capsx.core.errors import describe
from capsx.core.options import Spec
from capsx.runner.analysis_columns import has_columns
from capsx.runner.keys import code_key, key_of
from capsx.runner.plan.grid import Grid, means_none, sweep
from capsx.runner.plan.mean_mask import MeanMask
from capsx.runner.results.manifest import FAILED, NOT_APPLICABLE, Entry, summary_of
from capsx.runner.versions import Versions


@dataclass(frozen=True)
class PlannedEntry:
    """An entry of the manifest, with what it takes to run it."""

    entry: Entry
    spec: Spec
    plugin: Explainer | Metric | Analysis | None  #: None if it cannot be made, or not yet
    #: It is made for each experiment, from the true masks of that experiment's training images.
    from_masks: bool = False


def plan_explainers(grid: Grid, versions: Versions) -> list[PlannedEntry]:
    """Those asked for, then the controls. One that borrows maps joins only beside an explainer."""
    asked = grid.explainers
    if asked is not None:
        asked = [entry for entry in asked if not _is_made_by_the_run(entry)]
    planned = _plan_axis("explainer", asked, versions.of_explainer)
    labels = {item.entry.label for item in planned}
    has_explainer = not all(item.entry.control for item in planned)
    for name in _controls():
        if name not in labels:
            item = _plan_entry("explainer", Spec(name), versions.of_explainer, named_by_user=False)
            if has_explainer or not item.entry.borrows_from:
                planned.append(item)
    return sorted(planned, key=lambda item: (item.entry.control, bool(item.entry.borrows_from)))


def plan_mask_controls(grid: Grid, has_masks: bool) -> list[PlannedEntry]:
    """The mean mask joins if a data set has masks. If it is named, it says why it cannot run."""
    named = any(map(_is_made_by_the_run, grid.explainers or []))
    if not (has_masks or named) or not _is_made_by_the_run(MeanMask.label):
        return []
    control = MeanMask(torch.empty(0))
    entry = _entry_of(control, control.label, key_of(control.label, code_key(MeanMask)))
    return [PlannedEntry(entry, Spec(control.label), None, from_masks=True)]


def _is_made_by_the_run(asked: Any) -> bool:
    """A registered explainer of the same name comes first."""
    return asked == MeanMask.label and asked not in registry.available("explainer")


def plan_metrics(grid: Grid, versions: Versions) -> list[PlannedEntry]:
    """Every metric under every protocol."""
    planned = []
    for protocol in dict.fromkeys(grid.protocols):
        protocol_named(protocol)  # refuses an unknown one
        key_for = partial(versions.of_metric, protocol=protocol)
        for item in _plan_axis("metric", grid.metrics, key_for):
            entry = replace(item.entry, protocol=protocol, key=key_of(item.entry.key, protocol))
            planned.append(replace(item, entry=entry))
    return planned


def plan_analyses(grid: Grid, versions: Versions) -> list[PlannedEntry]:
    """Those asked for; by default, all that have columns."""
    if means_none("analysis", grid.analyses):
        return []
    if grid.analyses is None or grid.analyses == ["all"]:
        return [
            _plan_entry("analysis", Spec(name), versions.of_analysis, named_by_user=False)
            for name in _analyses_with_columns()
        ]
    for spec in sweep(grid.analyses):
        with contextlib.suppress(PluginError):  # a broken one is reported with the results
            if not has_columns(registry.load("analysis", spec.name)):
                raise CapsxError(
                    f"The analysis {spec.name!r} has no columns for a benchmark. Leave it out, "
                    "and run it with capsx.inspect."
                )
    return _plan_axis("analysis", grid.analyses, versions.of_analysis)


def _analyses_with_columns() -> list[str]:
    names = []
    for name in registry.available("analysis"):
        try:
            if has_columns(registry.load("analysis", name)):
                names.append(name)
        except PluginError as error:  # it may have no columns, so it fails nothing
            warnings.warn(str(error), CapsxWarning, stacklevel=1)
    return names


def _plan_axis(
    kind: str, asked: list[Any] | None, key_for: Callable[[Spec], str]
) -> list[PlannedEntry]:
    if asked is None or asked == ["all"]:
        specs, named_by_user = sweep(registry.available(kind)), False
    else:
        specs, named_by_user = sweep(asked), True
    return [_plan_entry(kind, spec, key_for, named_by_user) for spec in specs]


def _controls() -> list[str]:
    names = []
    for name in registry.available("explainer"):
        with contextlib.suppress(PluginError):  # a broken one is reported when it is asked for
            if registry.load("explainer", name).control:
                names.append(name)
    return names


def _plan_entry(
    kind: str, spec: Spec, key_for: Callable[[Spec], str], named_by_user: bool
) -> PlannedEntry:
    """A mistake in what the user wrote is refused; a broken plugin fails only its own cells."""
    try:
        plugin = registry.create(kind, spec)
        entry = _entry_of(plugin, str(spec), key_for(spec))
        return PlannedEntry(replace(entry, named=named_by_user), spec, plugin)
    except PluginError as error:
        status, reason = FAILED, describe(error)
    except CapsxError as error:
        if named_by_user:
            raise
        status, reason = NOT_APPLICABLE, describe(error)
    entry = Entry(str(spec), key_of(kind, str(spec)), trouble=(status, reason))
    return PlannedEntry(entry, spec, None)


def _entry_of(plugin: Explainer | Metric | Analysis, label: str, key: str) -> Entry:
    """All that a report needs of a plugin, so that it can be rebuilt without the plugin."""
    costly = bool(getattr(plugin, "costly", False))
    entry = Entry(label, key, summary=summary_of(plugin), costly=costly)
    if isinstance(plugin, Analysis):
        return entry
    if isinstance(plugin, Explainer):
        return replace(
            entry,
            control=bool(plugin.control),
            borrows_from=plugin.borrows_from,
            decides=bool(plugin.control and plugin.borrows_from),
            signed=bool(plugin.signed),
        )
    return replace(
        entry,
        # Without its sanity checks, a costly explainer could never be recommended.
        costly=costly and plugin.sanity_limit is None,
        decides=bool(plugin.decides),
        reruns="explainer" in plugin.requires,
        sanity_limit=None if plugin.sanity_limit is None else float(plugin.sanity_limit),
        higher_is_better=plugin.higher_is_better,
        curve_axes=plugin.curve_axes,
        read_beside=plugin.read_beside,
    )
