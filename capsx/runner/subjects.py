"""The models and data sets of a grid, paired and checked before any work starts."""

import contextlib
import itertools
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from capsx import api, registry
from capsx.api.models import check_size, make_blueprint, takes_router
from capsx.core import Architecture, CapsxError, CapsxWarning, Dataset, PluginError
from capsx.core.errors import MissingData, describe
from capsx.core.options import Spec, parameters_of
from capsx.data.sampling import hold_out
from capsx.data.views import as_dataset, for_model
from capsx.runner import train_table
from capsx.runner.grid import Grid, sweep
from capsx.runner.keys import data_key
from capsx.runner.manifest import FAILED, NOT_APPLICABLE, Subject
from capsx.runner.opening import examples_of, is_factory, open_model
from capsx.runtime.modes import check_model
from capsx.training.recipes import Recipe, make_recipe, network_options


class Source:
    """One data set of the grid."""

    def __init__(self, given: Any, grid: Grid, dry_run: bool) -> None:
        self._given, self._grid, self._dry_run = given, grid, dry_run
        self.scored: Dataset | None = None
        try:
            self.scored = self._open(grid.split)
        except MissingData as error:
            if not dry_run:
                raise
            warnings.warn(str(error), CapsxWarning, stacklevel=1)
        self.label = self.scored.name if self.scored else str(given)

    def _open(self, split: str) -> Dataset:
        if not isinstance(self._given, str | os.PathLike):
            return as_dataset(self._given)
        name, options = str(self._given).partition(":")[0], {}
        if self._dry_run and name in registry.available("dataset"):
            options = (
                {"download": False}
                if "download" in parameters_of(registry.load("dataset", name))
                else {}
            )
        grid = self._grid
        data = api.dataset(
            self._given, grid.data_root, split, image_size=grid.image_size, **options
        )
        if options:
            data.name = str(Spec.parse(str(self._given)))
        return data

    @cached_property
    def for_training(self) -> tuple[Dataset, Dataset]:
        """The images to train on, and those to score. Data with no splits gives up a fifth."""
        assert self.scored is not None
        if self.scored.unsplit or not isinstance(self._given, str | os.PathLike):
            return hold_out(self.scored, 0.2, seed=0)
        return self._open("train"), self.scored

    @cached_property
    def training_key(self) -> str:
        return data_key(self.for_training[0])


@dataclass
class Training:
    blueprint: dict[str, Any]
    recipe: Recipe
    seed: int


@dataclass
class Pairing:
    """A subject, with what it takes to run it: a ready model, or how to train one."""

    subject: Subject
    source: Source
    model: Architecture | None = None
    training: Training | None = None


def plan_subjects(grid: Grid, dry_run: bool) -> list[Pairing]:
    kinds = list(_kinds(grid))
    if not kinds and not grid.models:
        raise CapsxError("The grid has neither models nor architectures. Leave the empty key out.")
    given = [
        item
        for entry in grid.datasets
        for item in (map(str, sweep([entry])) if isinstance(entry, dict) else [entry])
    ]
    sources = [Source(item, grid, dry_run) for item in given]
    for source, label in zip(sources, _distinct([source.label for source in sources]), strict=True):
        source.label = label
    train_table.check(grid.train, [source.label for source in sources])

    models = _ready_models(grid, sources[0].scored)
    pairings = [_pair(label, model, source) for source in sources for label, model in models]
    for _, model in models:
        troubles = [pairing.subject.trouble for pairing in pairings if pairing.model is model]
        if all(troubles):
            raise CapsxError(next(filter(None, troubles))[1])
    seeds = list(dict.fromkeys(grid.seeds))
    for source, (architecture, router), seed in itertools.product(sources, kinds, seeds):
        label = "/".join(filter(None, [architecture, router, f"seed{seed}" * (len(seeds) > 1)]))
        pairing = Pairing(Subject(source.label, label, architecture, router or "", seed), source)
        try:
            if source.scored is not None:
                pairing.training = _training(pairing, grid, seed)
        except PluginError as error:
            pairing.subject.trouble = FAILED, describe(error)
        except CapsxError as error:
            if grid.architectures is not None:
                raise
            pairing.subject.trouble = NOT_APPLICABLE, describe(error)
        pairings.append(pairing)
    if all(pairing.subject.trouble for pairing in pairings):
        raise CapsxError(next(filter(None, (p.subject.trouble for p in pairings)))[1])
    labels = [source.label for source in sources]
    return sorted(pairings, key=lambda pairing: labels.index(pairing.source.label))


def _kinds(grid: Grid) -> Iterator[tuple[str, str | None]]:
    """Each architecture to train with each router; None is the architecture's own."""
    architectures = grid.architectures or []
    if architectures == ["all"] or (grid.architectures is None and not grid.models):
        architectures = registry.available("architecture")
    routers = [
        str(spec)
        for spec in sweep(
            registry.available("router") if grid.routers == ["all"] else grid.routers or []
        )
    ]
    if routers and not architectures:
        raise CapsxError("Routers are for models that the run trains. Name an architecture too.")
    for router in routers if grid.routers != ["all"] else []:
        with contextlib.suppress(PluginError):  # that fails its own cells
            registry.create("router", router)
    for spec in sweep(architectures):
        routed = False
        with contextlib.suppress(PluginError):
            routed = takes_router(spec.name)
            make_blueprint(str(spec), (1, 1, 1), 2, grid.preset if grid.architectures else None)
        yield from ((str(spec), router) for router in (routers if routed and routers else [None]))


def _training(pairing: Pairing, grid: Grid, seed: int) -> Training:
    subject, (data, _) = pairing.subject, pairing.source.for_training
    recipe, settings = train_table.settings_for(grid.train, subject.dataset, subject.architecture)
    options = network_options(recipe, subject.architecture)
    shape, classes = data.preprocessing.shape, len(data.classes)
    blueprint = make_blueprint(
        subject.architecture, shape, classes, grid.preset, subject.router, **options
    )
    subject.router = blueprint["router"] or ""
    plugin = registry.load("architecture", blueprint["architecture"])
    plan = make_recipe(recipe, plugin, data, **settings)
    check_size(blueprint, plan.batch_size)
    return Training(blueprint, plan, seed)


def _ready_models(grid: Grid, data: Dataset | None) -> list[tuple[str, Architecture]]:
    items = [item if isinstance(item, tuple) else (None, item) for item in grid.models]
    factories = sum(
        isinstance(given, str | os.PathLike) and is_factory(given) for _, given in items
    )
    if len(grid.weights) not in (0, factories):
        raise CapsxError(
            f"There are {len(grid.weights)} weights files for {factories} file.py:factory models. "
            "Give one for each, in the same order, or none."
        )
    examples = examples_of(data) if factories and data else []
    weights, labels, models = iter(grid.weights), [], []
    for label, given in items:
        if isinstance(given, str | os.PathLike):
            models.append(
                open_model(
                    given, next(weights, None) if is_factory(given) else None, "cpu", examples
                )
            )
            labels.append(label or Path(given).name.removesuffix(".safetensors"))
        else:
            models.append(check_model(given))
            labels.append(label or given.name)
    return list(zip(_distinct(labels), models, strict=True))


def _pair(label: str, model: Architecture, source: Source) -> Pairing:
    made = model.blueprint
    subject = Subject(source.label, label, model.name, made.get("router") or "")
    subject.seed = model.history.get("settings", {}).get("seed")
    try:
        if source.scored is not None:
            for_model(source.scored, model)[0]
    except CapsxError as error:
        subject.trouble = NOT_APPLICABLE, describe(error)
    return Pairing(subject, source, model)


def _distinct(labels: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    numbered = []
    for label in labels:
        seen[label] += 1
        numbered.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
    return numbered
