"""Every model of a grid on every data set, checked before any work starts."""

import contextlib
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsx import registry
from capsx.api.ensemble import Ensemble
from capsx.api.fold_models import FoldModels
from capsx.api.models import make_blueprint, takes_router
from capsx.core import Architecture, CapsxError, Dataset, NotApplicable, PluginError
from capsx.core.errors import describe
from capsx.data.matching import for_model
from capsx.data.splits.fold_lists import SUFFIX
from capsx.data.splits.seen import UnseenPart, unseen_part
from capsx.data.views import View
from capsx.loading import is_factory, is_wrapped_on_loading
from capsx.runner.plan import train_table
from capsx.runner.plan.grid import Grid, sweep
from capsx.runner.plan.sources import DataSource, folds_of, number_repeats, open_sources
from capsx.runner.results.manifest import FAILED, NOT_APPLICABLE, Experiment
from capsx.study.opening import finished_model, open_study, unseen_study
from capsx.training.fold_checkpoints import SCORES_SUFFIX, load_folds
from capsx.training.plan import TrainingPlan, plan_training


@dataclass(frozen=True)
class PlannedExperiment:
    """An experiment, with what it takes to run it: a ready model, or how to train one."""

    experiment: Experiment
    source: DataSource
    model: Architecture | None = None
    training: TrainingPlan | None = None
    #: The images on which its model may be scored, and where they are in the split, if not all.
    data: Dataset | None = None
    indices: Tensor | None = None


def plan_experiments(grid: Grid, dry_run: bool, device: str = "cpu") -> list[PlannedExperiment]:
    """For each data set in turn: the ready models, then those to train, fold by fold."""
    networks = _networks_to_train(grid)
    if not networks and not grid.models:
        raise CapsxError("The grid has neither models nor architectures. Leave the empty key out.")
    sources = open_sources(grid, dry_run)
    train_table.check(grid.train, [source.label for source in sources])
    for source in sources:
        if networks and source.scored is not None and not source.scored.labelled:
            raise CapsxError(
                f"{source.label} has no labels, so no model can be trained on it. Give trained "
                "ones as models=, such as the .folds file of another run, and no architectures."
            )

    planned = []
    for label, model in _ready_models(grid, sources[0].scored, device):
        on_each_source = [
            item for source in sources for item in _plan_given(label, model, source, grid)
        ]
        _refuse_if_none_can_run(on_each_source)
        planned += on_each_source
    seeds = list(dict.fromkeys(grid.seeds))
    folded = [folds_of(source, grid.folds) for source in sources]
    named = {str(spec) for spec in sweep(_architectures_asked(grid))}
    for folds, (architecture, router), seed in itertools.product(folded, networks, seeds):
        if architecture not in named and not _takes(architecture, [folds[0]]):
            continue
        label = f"{architecture}/{router}" if router else architecture
        if len(seeds) > 1:
            label += f"/seed{seed}"
        for source in folds:
            experiment = Experiment(
                source.label, label, architecture, router, seed, fold=source.fold
            )
            planned.append(_plan_trained(experiment, source, grid))
    _refuse_if_none_can_run(planned)
    datasets = [source.label for source in sources]
    return sorted(planned, key=lambda item: datasets.index(item.source.label))


def architectures_left_out(grid: Grid, sources: Sequence[DataSource]) -> list[str]:
    """Those that "all" does not stand for, since they would download weights."""
    asked = _architectures_asked(grid)
    if "all" not in asked:
        return []
    named = {spec.name for spec in sweep(asked)}
    others = [name for name in registry.available("architecture") if name not in named]
    return [name for name in others if _needs_pretrained_weights(name) and _takes(name, sources)]


def _takes(architecture: str, sources: Sequence[DataSource]) -> bool:
    """Whether it is for the signals, images or volumes of any of these."""
    try:
        declared = registry.load("architecture", architecture).spatial_axes
    except PluginError:
        return True  # a broken plugin stays in the grid, where it is reported
    return any(source.num_axes in declared for source in sources)


def _architectures_asked(grid: Grid) -> list[Any]:
    if grid.architectures is None:
        return [] if grid.models else ["all"]
    return grid.architectures


def _needs_pretrained_weights(name: str) -> bool:
    try:
        return bool(registry.load("architecture", name).needs_pretrained_weights)
    except PluginError:
        return False  # a broken plugin stays in the grid, where it is reported


def _refuse_if_none_can_run(planned: list[PlannedExperiment]) -> None:
    reasons = [item.experiment.trouble[1] for item in planned if item.experiment.trouble]
    if len(reasons) == len(planned):
        raise CapsxError(reasons[0])


def _networks_to_train(grid: Grid) -> list[tuple[str, str]]:
    """Each architecture with each router. An empty router stands for the architecture's own."""
    architectures = _architectures_asked(grid)
    if "all" in architectures:
        available = registry.available("architecture")
        usual = [name for name in available if not _needs_pretrained_weights(name)]
        architectures = usual + [entry for entry in architectures if entry != "all"]
    asked_routers = registry.available("router") if grid.routers == ["all"] else grid.routers
    routers = [str(spec) for spec in sweep(asked_routers or [])]
    if routers and not architectures:
        raise CapsxError("Routers are for models that the run trains. Name an architecture too.")

    # Mistakes in names and options are refused here. A broken plugin fails only its own cells.
    if grid.routers != ["all"]:
        for router in routers:
            with contextlib.suppress(PluginError):
                registry.create("router", router)
    networks = []
    for spec in sweep(architectures):
        routed = False
        with contextlib.suppress(PluginError):
            routed = takes_router(spec.name)
            any_shape = (1,) * (1 + min(registry.load("architecture", spec.name).spatial_axes))
            make_blueprint(str(spec), any_shape, 2, grid.preset if grid.architectures else None)
        its_routers = routers if routed and routers else [""]
        networks += [(str(spec), router) for router in its_routers]
    return networks


def _plan_trained(experiment: Experiment, source: DataSource, grid: Grid) -> PlannedExperiment:
    if source.scored is None:
        return PlannedExperiment(experiment, source)
    recipe, settings = train_table.settings_for(
        grid.train, experiment.dataset, experiment.architecture
    )
    try:
        training = plan_training(
            experiment.architecture, source.splits, grid.preset, experiment.router, recipe, settings
        )
    except PluginError as error:
        return PlannedExperiment(experiment.stopped(FAILED, describe(error)), source)
    except CapsxError as error:
        # A router that does not suit one architecture is no mistake in a grid that crosses them.
        if grid.architectures is not None and not isinstance(error, NotApplicable):
            raise
        return PlannedExperiment(experiment.stopped(NOT_APPLICABLE, describe(error)), source)
    division = source.division
    experiment = replace(
        experiment, router=training.blueprint["router"] or "", notes=list(division.notes)
    )
    return PlannedExperiment(experiment, source, None, training, division.test, division.indices)


def _plan_given(
    label: str, model: Architecture, source: DataSource, grid: Grid
) -> list[PlannedExperiment]:
    """A set of folds scores its own images out of fold, and other images with its mean."""
    first = model.folds[0] if isinstance(model, Ensemble) else model
    router = first.blueprint.get("router") or ""
    seed = first.history.get("settings", {}).get("seed")
    labelled = source.scored is None or source.scored.labelled
    experiment = Experiment(source.label, label, first.name, router, seed, labelled=labelled)
    if not isinstance(model, Ensemble) or source.scored is None:
        return [_plan_ready(experiment, model, source, grid)]
    try:
        models, data = open_study(model, source.scored)
        if models.are_folds:
            return _plan_out_of_fold(
                experiment, *unseen_study(models, data, grid.include_seen), source
            )
    except CapsxError as error:
        stopped = experiment.stopped(NOT_APPLICABLE, describe(error))
        return [PlannedExperiment(stopped, source, model)]
    note = f"The model's scores are the mean of those of its {len(model.folds)} folds."
    return [_plan_ready(replace(experiment, notes=[note]), model, source, grid)]


def _plan_out_of_fold(
    experiment: Experiment, models: FoldModels, unseen: UnseenPart, source: DataSource
) -> list[PlannedExperiment]:
    assert source.scored is not None
    planned = []
    for model, places in models.shares(np.arange(len(unseen.kept))):
        part = View(source.scored, torch.from_numpy(unseen.kept[places]))
        notes = [unseen.note] if unseen.note else []
        fold = replace(experiment, fold=model.history["fold"]["number"], notes=notes)
        planned.append(PlannedExperiment(fold, source, model, data=part, indices=part.indices))
    return planned


def _plan_ready(
    experiment: Experiment, model: Architecture, source: DataSource, grid: Grid
) -> PlannedExperiment:
    data = source.scored
    if data is None:
        return PlannedExperiment(experiment, source, model)
    try:
        suited = for_model(data, model)
        suited[0]  # one image shows whether the data fits the model
        if data.labelled:
            model.task.on_data(data.task)  # it refuses one label against several
        unseen = unseen_part(model, suited, grid.include_seen)
        kept, notes = unseen.kept, [unseen.note] if unseen.note else []
        knows_what_it_saw = model.seen_images is not None and model.seen_images.is_complete
        if not knows_what_it_saw and "train" in data.other_splits:
            division = source.division  # it may well have learnt from that training split
            notes += division.notes
            if division.indices is not None:
                kept = np.intersect1d(kept, division.indices.numpy())
            if not len(kept):
                raise CapsxError(
                    f"{experiment.model} has no unseen image to score without include_seen=True."
                )
    except CapsxError as error:
        return PlannedExperiment(experiment.stopped(NOT_APPLICABLE, describe(error)), source, model)
    experiment = replace(experiment, notes=[*experiment.notes, *notes])
    if len(kept) == len(data):
        return PlannedExperiment(experiment, source, model, data=data)
    part = View(data, torch.from_numpy(kept))
    return PlannedExperiment(experiment, source, model, data=part, indices=part.indices)


def _ready_models(grid: Grid, data: Dataset | None, device: str) -> list[tuple[str, Architecture]]:
    """The grid's `models`, loaded, each with a label of its own. Factories are probed on `device`."""
    labelled = [item if isinstance(item, tuple) else (None, item) for item in grid.models]
    factories = sum(_names_a_factory(given) for _, given in labelled)
    if len(grid.weights) not in (0, factories):
        raise CapsxError(
            f"There are {len(grid.weights)} weights files for {factories} file.py:factory models. "
            "Give one for each, in the same order, or none."
        )
    weights_files = iter(grid.weights)
    labels, models = [], []
    for label, given in labelled:
        if is_wrapped_on_loading(given):
            weights = next(weights_files, None) if _names_a_factory(given) else None
            # It waits for its turn off the device.
            model = finished_model(given, data, weights, device).cpu()
        elif not isinstance(given, Ensemble) and (folds := load_folds(given)):
            model = Ensemble(folds)
        else:
            model = finished_model(given, data, None, "cpu")
        labels.append(label or _name_of(given, model))
        models.append(model)
    return list(zip(number_repeats(labels), models, strict=True))


def _name_of(given: Any, model: Architecture) -> str:
    if not isinstance(given, str | os.PathLike):
        return model.folds[0].name if isinstance(model, Ensemble) else model.name
    name = Path(given).name
    for suffix in (".safetensors", ".onnx", SUFFIX, SCORES_SUFFIX):
        name = name.removesuffix(suffix)
    return name


def _names_a_factory(given: Any) -> bool:
    return isinstance(given, str | os.PathLike) and is_factory(given)
