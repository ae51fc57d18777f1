"""All that decides a trained model's weights, and how two models differ in it."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from capsx import registry
from capsx.api.models import construct, outline
from capsx.drawing.words import listed
from capsx.runner.keys import file_digests
from capsx.runner.plan.experiments import PlannedExperiment
from capsx.training.checkpoint import plugins_of
from capsx.training.plan import choose_recipe
from capsx.training.recipes import UNRECORDED_SETTINGS

_BLUEPRINT_KEYS = ("preset", "router", "input_shape", "num_classes")
_NOT_THE_RECIPE = ("seed", "images", "data_fingerprint")


@dataclass(frozen=True)
class TrainingRecord:
    """Its values are as JSON gives them back, so that a planned and a stored one can be equal."""

    architecture: str
    #: The rest of the blueprint, the seed and the recipe, under the names that a user gives them.
    settings: dict[str, Any]
    options: dict[str, Any]
    #: Hashes of the training and any validation images, with their classes and preprocessing.
    data: dict[str, Any]
    #: The `revisions` of the architecture and the router, a key of any `third_party_code`, and
    #: digests of any `files` that their options name.
    code: dict[str, Any]


def planned_record(planned: PlannedExperiment, code_key: str) -> TrainingRecord:
    """`code_key` counts only if a third party wrote the architecture or the router."""
    plan, source = planned.training, planned.source
    assert plan is not None
    blueprint = plan.blueprint
    model = outline(blueprint) or construct(blueprint, seed=0)
    recipe, splits = choose_recipe(model, plan.splits, plan.recipe_name, plan.settings)
    data = splits.training
    settings = asdict(recipe)
    settings |= {"seed": planned.experiment.seed, "data_fingerprint": source.fingerprint(data)}
    plugins = {kind: registry.find(kind, spec.name) for kind, spec in plugins_of(blueprint)}
    built_in = all(plugin.package == registry.BUILT_IN for plugin in plugins.values())
    code: dict[str, Any] = {
        "revisions": {kind: plugin.load().revision for kind, plugin in plugins.items()},
        "third_party_code": None if built_in else code_key,
    }
    files = file_digests(blueprint["options"])
    for _, spec in plugins_of(blueprint):
        files |= file_digests(spec.options)
    if files:
        code["files"] = files
    history: dict[str, Any] = {"settings": settings, "code": code}
    if splits.validation is not None:
        history["validation_fingerprint"] = source.fingerprint(splits.validation)
    description = {
        **blueprint,
        "classes": list(data.classes),
        "preprocessing": data.preprocessing.stored(),
        "training": history,
    }
    return stored_record(json.loads(json.dumps(description)))


def stored_record(description: dict[str, Any]) -> TrainingRecord:
    """From a checkpoint's description."""
    history = description["training"]
    settings = {key: description[key] for key in _BLUEPRINT_KEYS}
    settings["seed"] = history["settings"]["seed"]
    for key, value in {**UNRECORDED_SETTINGS, **history["settings"]}.items():
        if key not in _NOT_THE_RECIPE:
            settings[key] = value
    data = {
        "images or labels": history["settings"]["data_fingerprint"],
        "class names": description["classes"],
        "preprocessing": description["preprocessing"],
    }
    if "validation_fingerprint" in history:  # they decide which epoch is kept
        data["validation images"] = history["validation_fingerprint"]
    code = history.get("code") or _code_of_first_release(description["packages"])
    return TrainingRecord(description["architecture"], settings, description["options"], data, code)


def _code_of_first_release(packages: dict[str, str]) -> dict[str, Any]:
    """It recorded no code, and had no revisions: every plugin was at its first."""
    built_in = all(package == registry.BUILT_IN for package in packages.values())
    return {
        "revisions": dict.fromkeys(packages, 1),
        "third_party_code": None if built_in else "unknown",
    }


def differences(stored: TrainingRecord, wanted: TrainingRecord) -> list[str]:
    """A clause for each way in which two models of one architecture differ."""
    found = _changed(stored.settings, wanted.settings) + _changed(stored.options, wanted.options)
    changed_data = [part for part in wanted.data if stored.data.get(part) != wanted.data[part]]
    if changed_data:
        found.append(f"the training data has other {listed(changed_data)}")
    other_network = any(stored.settings[key] != wanted.settings[key] for key in _BLUEPRINT_KEYS)
    if other_network or stored.options != wanted.options:
        return found  # the code of two networks cannot be compared
    for kind, revision in wanted.code["revisions"].items():
        earlier = stored.code["revisions"].get(kind)
        if earlier != revision:
            found.append(f"the {kind} was at revision {earlier} and is now at {revision}")
    if stored.code["third_party_code"] == "unknown":
        found.append("the stored model does not record its plugins' code")
    elif stored.code["third_party_code"] != wanted.code["third_party_code"]:
        found.append("the code of its architecture or router has changed")
    before, now = stored.code.get("files", {}), wanted.code.get("files", {})
    for file in {**before, **now}:
        if file not in before:
            found.append(f"the stored model does not record what {file} held")
        elif before[file] != now.get(file):
            found.append(f"the file {file} has changed")
    return found


def _changed(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    clauses = []
    for name in {**before, **now}:
        if name not in before or name not in now or before[name] != now[name]:
            old = repr(before[name]) if name in before else "not set"
            new = repr(now[name]) if name in now else "not set"
            clauses.append(f"{name} was {old} and is now {new}")
    return clauses
