"""A run folder keeps the rule that its conclusions were first drawn by."""

from dataclasses import replace

from capsx.core import CapsxError
from capsx.runner.plan.entries import PlannedEntry
from capsx.runner.plan.planning import Plan
from capsx.runner.results.store import Store


def with_folders_rule(plan: Plan, store: Store) -> Plan:
    """The same metric decides, and borrowed maps must be beaten only if they had to be before.

    A grid that drops the folder's deciding metric gets the present rule.
    """
    try:
        stored = store.read_manifest()
    except CapsxError:  # a new folder, or one whose run.json is about to be written anew
        return plan
    deciding = next((metric.label for metric in stored.metrics if metric.decides), None)
    if deciding not in [item.entry.label for item in plan.metrics]:
        return plan
    metrics = [_deciding(item, item.entry.label == deciding) for item in plan.metrics]
    explainers = plan.explainers
    if not any(explainer.decides for explainer in stored.explainers):
        explainers = [_deciding(item, False) for item in explainers]
    return replace(plan, metrics=metrics, explainers=explainers)


def _deciding(item: PlannedEntry, decides: bool) -> PlannedEntry:
    return replace(item, entry=replace(item.entry, decides=decides))
