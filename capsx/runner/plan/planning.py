"""A grid, checked and spelled out."""

import logging
import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from capsx import registry
from capsx.api.plugin_calls import unmet_need
from capsx.core import Architecture, CapsxWarning, Dataset, Explainer, input_noun
from capsx.core.errors import unknown_name
from capsx.runner.plan.entries import (
    PlannedEntry,
    plan_analyses,
    plan_explainers,
    plan_mask_controls,
    plan_metrics,
)
from capsx.runner.plan.experiments import (
    PlannedExperiment,
    architectures_left_out,
    plan_experiments,
)
from capsx.runner.plan.grid import Grid
from capsx.runner.plan.made_from import with_made_from
from capsx.runner.plan.sources import DataSource
from capsx.runner.results.manifest import (
    Experiment,
    Manifest,
    as_labelled,
    is_left_out,
    with_bare_names,
)
from capsx.runner.versions import Versions


@dataclass(frozen=True)
class Plan:
    """All that a benchmark will cross."""

    grid: Grid
    experiments: list[PlannedExperiment]
    explainers: list[PlannedEntry]
    metrics: list[PlannedEntry]
    analyses: list[PlannedEntry]
    #: The names whose stored work is not to be used.
    recompute: frozenset[str]
    versions: Versions

    def manifest(self, experiments: list[Experiment], environment: dict[str, str]) -> Manifest:
        """The run as it stands, given what is known of its experiments so far."""
        explainers = []
        for item in self.explainers:
            entry = item.entry
            if item.from_masks or entry.borrows_from:
                entry, experiments = with_made_from(entry, experiments)
            explainers.append(entry)
        metrics = [item.entry for item in self.metrics]
        analyses = [item.entry for item in self.analyses]
        settings, names = self._settings(), self.grid.names
        return Manifest(settings, environment, explainers, metrics, experiments, names, analyses)

    def recomputes(self, *labels: str) -> bool:
        """Whether `recompute` has any of these labels, with or without their options."""
        return not self.recompute.isdisjoint(with_bare_names(labels))

    def unmet_needs(self, model: Architecture, source: DataSource) -> dict[str, str]:
        """Why an explainer or a metric does not apply to this model and data, by its key."""
        at_hand = {"explainer"}
        if source.has_masks:
            at_hand.add("masks")
        unmet = {}
        for item in (*self.explainers, *self.metrics):
            reason = None if item.plugin is None else unmet_need(item.plugin, model, at_hand)
            if isinstance(item.plugin, Explainer) and not item.plugin.map_domain.is_input_grid:
                reason = reason or "its maps are not in time, as those of the controls are"
            if item.from_masks and not source.has_masks:
                reason = "the data set has no true masks"
            if reason:
                unmet[item.entry.key] = f"{item.entry.label}: {reason}"
        return unmet

    def plugins(self) -> list[registry.Plugin]:
        """The plugins that a worker must have."""
        labels = {
            "explainer": [item.entry.label for item in self.explainers],
            "metric": [item.entry.label for item in self.metrics],
            "analysis": [item.entry.label for item in self.analyses],
            "architecture": [item.experiment.architecture for item in self.experiments],
            "router": [item.experiment.router for item in self.experiments],
        }
        used = []
        for kind in labels:
            names = with_bare_names(labels[kind])
            used += [plugin for plugin in registry.plugins(kind) if plugin.name in names]
        return used

    def datasets(self) -> list[Dataset]:
        """The data sets that a worker must be able to read, each once."""
        used = [item.source.scored for item in self.experiments]
        used += [item.source.training_data for item in self.experiments if item.training]
        return list({id(data): data for data in used if data is not None}.values())

    def pairs_left_out(self) -> list[str]:
        """The costly pairs that the user did not name."""
        pairs = [
            f"{metric.entry.label} of {explainer.entry.label}"
            for metric in self.metrics
            for explainer in self.explainers
            if is_left_out(explainer.entry, metric.entry)
        ]
        return list(dict.fromkeys(pairs))  # a metric comes once for each protocol

    def _settings(self) -> dict[str, Any]:
        grid = self.grid
        settings = {
            "images per cell": grid.images_per_cell,
            "split": grid.split,
            "seed": grid.seed,
            "batch size": grid.batch_size,
        }
        if not grid.has_cells:
            del settings["images per cell"]
        if grid.preset:
            settings["preset"] = grid.preset
        if grid.include_seen:
            settings["include seen"] = True
        if grid.folds:
            settings["folds"] = grid.folds
        sources = [item.source for item in self.experiments]
        if (kinds := sorted({source.num_axes for source in sources})) != [2]:
            settings["inputs"] = ", ".join(f"{input_noun(num_axes)}s" for num_axes in kinds)
        if left_out := architectures_left_out(grid, sources):
            settings["left out, for needing pretrained weights"] = ", ".join(left_out)
        if pairs := self.pairs_left_out():
            settings["left out, as costly pairs"] = ", ".join(pairs)
        return settings | {f"training {key}": value for key, value in grid.train.items()}


def make_plan(
    grid: Grid, versions: Versions, recompute: Collection[str], dry_run: bool, device: str
) -> Plan:
    """Check the whole grid, and write nothing. A dry run downloads no data."""
    explainers = plan_explainers(grid, versions) if grid.has_cells else []
    metrics = plan_metrics(grid, versions) if grid.has_cells else []
    analyses = plan_analyses(grid, versions)
    experiments = plan_experiments(grid, dry_run, device)
    if grid.has_cells:
        explainers += plan_mask_controls(grid, any(item.source.has_masks for item in experiments))
    labels = [item.entry.label for item in (*explainers, *metrics, *analyses)]
    for item in experiments:
        experiment = item.experiment
        labels += [experiment.model, experiment.architecture, experiment.router, experiment.dataset]
    known = sorted(with_bare_names(labels))
    for name in recompute:
        if name not in known:
            raise unknown_name("name to recompute", name, known)
    names = {as_labelled(name, known): text for name, text in grid.names.items()}
    grid = replace(grid, names=names)
    _warn_of_unused_names(grid, {*known, *grid.protocols})
    if left_out := architectures_left_out(grid, [item.source for item in experiments]):
        logging.getLogger("capsx").warning(
            "Left out, for needing pretrained weights: %s. Name an architecture to include it.",
            ", ".join(left_out),
        )
    plan = Plan(grid, experiments, explainers, metrics, analyses, frozenset(recompute), versions)
    if pairs := plan.pairs_left_out():
        logging.getLogger("capsx").warning(
            "Left out, as costly pairs: %s. Name both the explainer and the metric to run one.",
            ", ".join(pairs),
        )
    return plan


def _warn_of_unused_names(grid: Grid, known: Collection[str]) -> None:
    """This is no error, since one table of names may serve several grids."""
    unused = [name for name in grid.names if name not in known]
    if unused:
        message = (
            f"The grid has no {', '.join(map(repr, unused))} to give a display name to. Its names "
            f"are {', '.join(sorted(known))}."
        )
        warnings.warn(message, CapsxWarning, stacklevel=1)
