"""A built-in's results change only together with its `revision`.

After raising a revision or adding a built-in, refresh the record with

    CAPSX_REFRESH_REVISIONS=1 pytest tests/runner/test_revisions.py
"""

import json
import os
from functools import partial
from pathlib import Path

import pytest
import torch
from support.helpers import shape_for, tiny_or

from capsx import registry
from capsx.api.models import make_blueprint
from capsx.core.options import Spec
from capsx.runner import probes
from capsx.training.checkpoint import plugins_of

RECORD = Path(__file__).with_name("revisions.jsonl")
BUILT_INS = [
    f"{kind} {plugin.name}"
    for kind in ("architecture", "router", "explainer", "metric")
    for plugin in registry.plugins(kind)
    if plugin.package == registry.BUILT_IN
]
SLACK = 10  # the record is read on other processors, and with other versions of torch


def metric_outputs(spec):
    outputs = {}
    for protocol in ("default", "paper"):
        for name, values in probes.metric_outputs(spec, protocol).items():
            outputs[f"{protocol} {name}"] = values
    return outputs


def probe_of(kind, name):
    """A built-in's probe, and the built-ins that take part in it."""
    architecture = name if kind == "architecture" else "dr"
    router = name if kind == "router" else None
    blueprint = make_blueprint(
        architecture, shape_for(architecture), 10, router=router, **tiny_or(architecture)
    )
    involved = [*plugins_of(blueprint), (kind, Spec(name))]
    if kind == "explainer":
        return partial(probes.explainer_outputs, Spec(name)), involved
    if kind == "metric":
        involved.append(("explainer", Spec("input-x-gradient")))
        return partial(metric_outputs, Spec(name)), involved
    return partial(probes.training_outputs, blueprint), involved


def sketch(values):
    """At most 12 numbers, which depend on all of the values."""
    flat = values.flatten().double()
    if len(flat) > 12:
        weights = torch.rand(12, len(flat), generator=torch.Generator().manual_seed(0))
        flat = (weights.double() - 0.5) @ flat
    return [float(f"{value:.7g}") for value in flat.tolist()]


def entry_of(plugin):
    probe, involved = probe_of(*plugin.split())
    outputs = probes.observe(probe)
    assert outputs is not None, f"The {plugin} fails or gives only zeros on its probe."
    return {
        "plugin": plugin,
        "revisions": {f"{k} {s.name}": registry.load(k, s.name).revision for k, s in involved},
        "outputs": {name: sketch(values) for name, values in outputs.items()},
    }


def read_record():
    entries = map(json.loads, RECORD.read_text().splitlines())
    return {entry["plugin"]: entry for entry in entries}


def changed_without_a_revision(recorded, entry):
    if any(entry["revisions"].get(name, 0) > old for name, old in recorded["revisions"].items()):
        return []
    before, after = (
        {name: torch.tensor(values) for name, values in each["outputs"].items()}
        for each in (recorded, entry)
    )
    return probes.differences(before, after, SLACK)


@pytest.mark.parametrize("plugin", BUILT_INS)
def test_results_change_only_with_a_raised_revision(plugin):
    record, entry = read_record(), entry_of(plugin)
    changed = changed_without_a_revision(record.get(plugin, entry), entry)
    if plugin in ("architecture backbone", "architecture cnn") and torch.__version__ < "2.9":
        changed = [name for name in changed if name != "losses"]  # its dropout draws other channels
    assert not changed, f"The {plugin} gives other {changed} than before. Raise its revision."
    if record.get(plugin, {}).get("revisions") != entry["revisions"]:
        assert os.environ.get("CAPSX_REFRESH_REVISIONS"), __doc__
        record[plugin] = entry
        RECORD.write_text("".join(f"{json.dumps(record[name])}\n" for name in sorted(record)))


def test_a_change_of_one_percent_needs_a_revision(monkeypatch):
    saliency, recorded = registry.load("explainer", "saliency"), read_record()["explainer saliency"]
    attribute = saliency.attribute
    monkeypatch.setattr(saliency, "attribute", lambda *given: 1.01 * attribute(*given))
    assert changed_without_a_revision(recorded, entry_of("explainer saliency")) == ["maps"]
    monkeypatch.setattr(saliency, "revision", saliency.revision + 1)
    assert changed_without_a_revision(recorded, entry_of("explainer saliency")) == []
