"""A run folder keeps the rule that its conclusions were first drawn by."""

from dataclasses import replace

from capsx.core import CapsxError
from capsx.runner.plan.planning import Plan
from capsx.runner.results.store import Store


def with_folders_rule(plan: Plan, store: Store) -> Plan:
    """If the folder has concluded without borrowed maps, they are no bar in it."""
    try:
        stored = store.read_manifest()
    except CapsxError:  # a new folder, or one whose run.json is about to be written anew
        return plan
    has_rule = any(metric.decides for metric in stored.metrics)
    if not has_rule or any(explainer.decides for explainer in stored.explainers):
        return plan
    kept = [replace(item, entry=replace(item.entry, decides=False)) for item in plan.explainers]
    return replace(plan, explainers=kept)
