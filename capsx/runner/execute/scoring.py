"""The scoring tasks of one experiment that are not yet stored."""

import math
from collections.abc import Iterator

from capsx.api.borrowing import Loans
from capsx.runner.execute.preparation import Preparation
from capsx.runner.execute.score_task import LoadedShard, Score
from capsx.runner.execute.selection import SHARD_SIZE, ScoredImages, Shard, images_and_masks
from capsx.runner.plan.entries import PlannedEntry
from capsx.runner.plan.made_from import with_made_from
from capsx.runner.plan.planning import Plan
from capsx.runner.results.manifest import OK, Entry, Experiment, score_file, why_not_scored
from capsx.runner.results.records import MAPS, Record
from capsx.runner.results.store import Store


def scoring_tasks(
    plan: Plan,
    explainer: PlannedEntry,
    experiment: Experiment,
    selection: ScoredImages,
    prepared: Preparation,
    store: Store,
) -> Iterator[Score]:
    """They may run in any order. They are made one at a time, so that memory stays flat."""
    entry = explainer.entry
    applicable = [
        item for item in plan.metrics if not why_not_scored(experiment, entry, item.entry)
    ]
    if not applicable:
        return
    if explainer.from_masks or entry.borrows_from:
        entry, _ = with_made_from(entry, [experiment])
    images_a_task = (
        SHARD_SIZE if entry.borrows_from else plan.grid.batch_size
    )  # loans are a shard's
    work = [(shards, applicable) for shards in _batches(selection, images_a_task)]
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
        loaded = [
            LoadedShard(
                shard,
                file,
                *images_and_masks(prepared.data, shard.indices, shard.targets, experiment.task),
            )
            for shard, file in zip(shards, files, strict=True)
        ]
        yield Score(
            title=f"{entry.label} for {experiment.title}",
            stored={file: record.to_bytes() for file, record in records.items()},
            model=prepared.model(),
            model_key=prepared.model_key,
            shards=loaded,
            explainer=explainer.spec,
            ready_made=prepared.mean_mask if explainer.from_masks else None,
            loans=_loans(plan, entry, loaded[0], prepared, store) if entry.borrows_from else None,
            metrics={item.entry.key: (item.spec, item.entry.protocol) for item in metrics},
            seed=plan.grid.seed,
            batch_size=plan.grid.batch_size,
            maps_recur=entry.control and not entry.borrows_from and _has_rivals(plan, experiment),
        )


def _has_rivals(plan: Plan, experiment: Experiment) -> bool:
    """Whether another model is scored on the same data set."""
    others = (item.experiment for item in plan.experiments)
    return any(
        other.dataset == experiment.dataset and other.model != experiment.model for other in others
    )


def _loans(
    plan: Plan, borrower: Entry, loaded: LoadedShard, prepared: Preparation, store: Store
) -> Loans:
    entries = {item.entry.label: item.entry for item in plan.explainers}
    lender = entries.get(borrower.borrows_from)

    def stored(shard: Shard) -> Record:
        return store.record(score_file(shard.key, lender)) if lender else Record()

    assert prepared.lending
    return prepared.lending.loans(loaded.shard, loaded.images, stored)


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
