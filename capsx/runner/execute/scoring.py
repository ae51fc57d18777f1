"""The scoring tasks of one subject that are not yet stored."""

from collections.abc import Iterator

from capsx.runner.execute.preparation import Preparation
from capsx.runner.execute.selection import Selection, images_and_masks
from capsx.runner.execute.tasks import Score
from capsx.runner.plan.entries import PlannedEntry
from capsx.runner.plan.planning import Plan
from capsx.runner.results.manifest import OK, Subject, score_file, why_not_scored
from capsx.runner.results.records import MAPS, Record
from capsx.runner.results.store import Store


def scoring_tasks(
    plan: Plan, subject: Subject, selection: Selection, prepared: Preparation, store: Store
) -> Iterator[Score]:
    """They may run in any order. They are made one at a time, so that memory stays flat."""
    for explainer in plan.explainers:
        applicable = [
            metric
            for metric in plan.metrics
            if not why_not_scored(subject, explainer.entry, metric.entry)
        ]
        if not applicable:
            continue
        work = [(shard, applicable) for shard in selection.shards]
        if selection.mistakes:
            work.append((selection.mistakes, []))
        for shard, metrics in work:
            file = score_file(shard.key, explainer.entry)
            record = (
                Record() if prepared.rescore else _reusable(store.record(file), explainer, plan)
            )
            if _is_complete(record, metrics):
                continue
            images, masks = images_and_masks(prepared.data, shard.indices)
            yield Score(
                title=f"{explainer.entry.label} for {subject.title}",
                file=file,
                previous=record.to_bytes(),
                model=prepared.model(),
                shard=shard,
                images=images,
                masks=masks,
                explainer=explainer.spec,
                metrics={item.entry.key: (item.spec, item.entry.protocol) for item in metrics},
                seed=plan.grid.seed,
                batch_size=plan.grid.batch_size,
            )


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
