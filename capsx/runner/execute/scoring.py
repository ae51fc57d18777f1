"""The scoring tasks of one experiment that are not yet stored."""

import math
from collections.abc import Iterator

from capsx.runner.execute.preparation import Preparation
from capsx.runner.execute.score_task import LoadedShard, Score
from capsx.runner.execute.selection import SHARD_SIZE, ScoredImages, Shard, images_and_masks
from capsx.runner.plan.entries import PlannedEntry
from capsx.runner.plan.mean_mask import with_mean_masks
from capsx.runner.plan.planning import Plan
from capsx.runner.results.manifest import OK, Experiment, score_file, why_not_scored
from capsx.runner.results.records import MAPS, Record
from capsx.runner.results.store import Store


def scoring_tasks(
    plan: Plan, experiment: Experiment, selection: ScoredImages, prepared: Preparation, store: Store
) -> Iterator[Score]:
    """They may run in any order. They are made one at a time, so that memory stays flat."""
    for explainer in plan.explainers:
        applicable = [
            metric
            for metric in plan.metrics
            if not why_not_scored(experiment, explainer.entry, metric.entry)
        ]
        if not applicable:
            continue
        entry = explainer.entry
        if explainer.from_masks:
            entry, _ = with_mean_masks(entry, [experiment])
        work = [(shards, applicable) for shards in _batches(selection, plan.grid.batch_size)]
        if selection.mistakes:
            work.append(([selection.mistakes], []))
        for shards, metrics in work:
            files = [score_file(shard.key, entry) for shard in shards]
            if prepared.rescore:
                records = {file: Record() for file in files}
            else:
                records = {file: _reusable(store.record(file), explainer, plan) for file in files}
            if all(_is_complete(record, metrics) for record in records.values()):
                continue
            yield Score(
                title=f"{explainer.entry.label} for {experiment.title}",
                stored={file: record.to_bytes() for file, record in records.items()},
                model=prepared.model(),
                model_key=prepared.model_key,
                shards=[
                    LoadedShard(shard, file, *images_and_masks(prepared.data, shard.indices))
                    for shard, file in zip(shards, files, strict=True)
                ],
                explainer=explainer.spec,
                ready_made=prepared.mean_mask if explainer.from_masks else None,
                metrics={item.entry.key: (item.spec, item.entry.protocol) for item in metrics},
                seed=plan.grid.seed,
                batch_size=plan.grid.batch_size,
            )


def _batches(selection: ScoredImages, batch_size: int) -> list[list[Shard]]:
    """Enough shards for each task to fill a batch. What is stored does not depend on this."""
    shards, count = selection.shards, math.ceil(batch_size / SHARD_SIZE)
    return [shards[start : start + count] for start in range(0, len(shards), count)]


def _reusable(stored: Record, explainer: PlannedEntry, plan: Plan) -> Record:
    """The stored record, less what the user asked to recompute."""
    if plan.recomputes(explainer.entry.label):
        return Record()
    redone = {metric.entry.key for metric in plan.metrics if plan.recomputes(metric.entry.label)}
    outcomes = {key: outcome for key, outcome in stored.outcomes.items() if key not in redone}
    return Record(stored.tensors, outcomes)


def _is_complete(record: Record, metrics: list[PlannedEntry]) -> bool:
    if record.status(MAPS) != OK:
        return record.settled(MAPS)
    return all(record.settled(metric.entry.key) for metric in metrics)
