"""Explains and scores several shards in one batch, and stores each shard's results apart."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from capsx import registry
from capsx.api.borrowing import LentMaps, Loans
from capsx.api.evaluating import Maps, measure
from capsx.api.explaining import explain
from capsx.core import Architecture, Explainer, Metric
from capsx.core.options import Spec
from capsx.runner.execute.selection import Shard, stacked_masks
from capsx.runner.execute.shared_passes import SharedPasses
from capsx.runner.execute.tasks import OutcomeTask, Written, guarded
from capsx.runner.execute.worker import Worker
from capsx.runner.keys import key_of
from capsx.runner.results.manifest import OK
from capsx.runner.results.records import MAPS
from capsx.runtime.devices import BatchLimit
from capsx.runtime.feature_store import altered_images_recur, computing_afresh
from capsx.toolkit.choosing import Chooser


@dataclass(frozen=True)
class LoadedShard:
    shard: Shard
    file: str
    images: Tensor
    masks: list[Tensor | None]


@dataclass(kw_only=True, eq=False)
class Score(OutcomeTask):
    """Explains its shards once, and takes every metric that is still missing."""

    kind = "score"
    shards: list[LoadedShard]
    explainer: Spec
    #: The explainer itself, if the run made it and no registry has it.
    ready_made: Explainer | None = None
    #: For an explainer that borrows. The task then has one shard.
    loans: Loans | None = None
    metrics: dict[str, tuple[Spec, str]]  #: by key: the metric and its protocol
    seed: int
    batch_size: int
    #: Whether other models get the same maps, so that a trunk that they share may keep its features.
    maps_recur: bool = False

    def files(self) -> list[str]:
        return [one.file for one in self.shards]

    def outcome_keys(self) -> list[str]:
        return [MAPS, *self.metrics]

    def run(self, worker: Worker) -> Iterator[Written]:
        scoring = _Scoring(self, worker.model(self.model_key, self.model), worker.device)
        with altered_images_recur(self.maps_recur):
            for key in self.outcome_keys():
                scoring.settle(key)
        for file, record in scoring.records.items():
            if file in scoring.changed:
                yield file, record.to_bytes()


class _Scoring:
    """One run of a `Score`. A key is `MAPS` or a metric's."""

    def __init__(self, task: Score, model: Architecture, device: torch.device) -> None:
        self._task, self._model, self._device = task, model, device
        self._limit, self._passes = BatchLimit(task.batch_size), SharedPasses(model)
        self._images = {one.file: one.images.to(device) for one in task.shards}
        self.records, self.changed = task.records(), set[str]()
        self._method_used = ""  # an explainer may hand the work to another

    def settle(self, key: str) -> None:
        shards = self._task.shards
        ready = [one for one in shards if key == MAPS or self.records[one.file].status(MAPS) == OK]
        missing = [one for one in ready if not self.records[one.file].settled(key)]
        if not missing:
            return
        # Rounding depends on the batch, so one that was stored only in part is repeated whole.
        batches = [self.records[one.file].outcomes.get(key, {}).get("batch") for one in ready]
        together = ready if _batch_key(ready) in batches else missing
        results = self._attempt(key, together)
        for one in missing:
            tensors, outcome = results[one.file]
            if outcome["status"] != OK and len(together) > 1:  # another shard may be the cause
                tensors, outcome = self._attempt(key, [one])[one.file]
            self.records[one.file].tensors.update(tensors)
            self.records[one.file].outcomes[key] = outcome
            self.changed.add(one.file)

    def _attempt(
        self, key: str, shards: list[LoadedShard]
    ) -> dict[str, tuple[dict[str, Tensor], dict[str, Any]]]:
        """By file: each shard's rows of the tensors, and its outcome with its share of the time."""
        plugin: registry.Plugin | str
        if key == MAPS:
            name = self._task.explainer.name
            plugin = name if self._task.ready_made else registry.find("explainer", name)
            work = partial(self._make_maps, shards)
        else:
            plugin = registry.find("metric", self._task.metrics[key][0].name)
            work = partial(self._take_metric, key, shards)
        tensors, outcome = guarded(plugin, partial(self._limit.run, work), self._device)
        sizes, results = [len(one.images) for one in shards], {}
        for position, one in enumerate(shards):
            own = dict(outcome)
            if own["status"] == OK:
                own["seconds"] *= sizes[position] / sum(sizes)
                own["batch"] = _batch_key(shards)
                if key == MAPS:
                    own["method"] = self._method_used
            rows = {name: values.split(sizes)[position] for name, values in tensors.items()}
            results[one.file] = rows, own
        return results

    def _make_maps(self, shards: list[LoadedShard], batch_size: int) -> dict[str, Tensor]:
        method, seed = self._explainer(), self._task.seed
        images, targets = self._images_and_targets(shards)
        # The report sets these maps' times side by side, so no method may skip the trunk.
        is_timed = bool(self._task.metrics) and not (method.control or self._task.loans)
        with computing_afresh(is_timed):
            made = explain(self._model, images, method, targets, seed=seed, batch_size=batch_size)
        self._method_used = made.method if isinstance(method, Chooser) else ""
        indices = torch.cat([one.shard.indices for one in shards])
        about_images = {"targets": targets, "indices": indices}
        return {"raw": made.raw.cpu(), "degenerate": made.degenerate.cpu(), **about_images}

    def _take_metric(
        self, key: str, shards: list[LoadedShard], batch_size: int
    ) -> dict[str, Tensor]:
        method, seed = self._explainer(), self._task.seed
        images, targets = self._images_and_targets(shards)
        raw = torch.cat([self.records[one.file].tensors["raw"] for one in shards])
        maps = Maps(raw, targets, method, seed)
        spec, protocol = self._task.metrics[key]
        metric = registry.create("metric", spec)
        masks = _masks_for(metric, shards)
        found = measure(
            self._model, images, maps, metric, protocol, seed, masks, batch_size, run=self._passes
        )
        values = found.values.cpu()
        if loans := self._task.loans:
            has_no_lender = torch.tensor([lender is None for lender in loans.lenders])
            values = values.masked_fill(has_no_lender, torch.nan)
        curves = {} if found.curves is None else {f"{key}/curves": found.curves.cpu()}
        return {f"{key}/values": values, **curves}

    def _explainer(self) -> Explainer:
        explainer = self._task.ready_made or registry.create("explainer", self._task.explainer)
        if loans := self._task.loans:
            return LentMaps(loans, self._model, partial(explain, method=explainer.borrows_from))
        return explainer

    def _images_and_targets(self, shards: list[LoadedShard]) -> tuple[Tensor, Tensor]:
        images = torch.cat([self._images[one.file] for one in shards])
        return images, torch.cat([one.shard.targets for one in shards])


def _masks_for(metric: Metric, shards: list[LoadedShard]) -> Tensor | None:
    """A metric that leaves out empty masks leaves out missing ones too. Any other needs them all."""
    masks = [mask for one in shards for mask in one.masks]
    if not metric.skips_empty_masks and any(mask is None for mask in masks):
        return None
    return stacked_masks(masks, shards[0].images)


def _batch_key(shards: list[LoadedShard]) -> str:
    return key_of([one.shard.key for one in shards])
