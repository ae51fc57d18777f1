"""Describes what capsx offers to programs and plugins, as plain data.

`python tests/support/public_api.py > tests/released/COMMIT.json` pins a release.
"""

import dataclasses
import importlib
import inspect
import json
import re
from pathlib import Path

import typer

import capsx
from capsx import registry
from capsx.cli.main import app
from capsx.core.options import parameters_of

MODULES = ["capsx", "capsx.core", "capsx.testing", "capsx.toolkit"]
REFERENCE = Path(__file__).parents[2] / "docs/api.md"


def describe_parameters(parameters):
    """Each parameter's kind and default, in order."""
    described = {}
    for name, parameter in parameters.items():
        described[name] = {"kind": parameter.kind.name}
        if parameter.default is not parameter.empty:
            described[name]["default"] = repr(parameter.default)
    return described


def describe_function(function):
    return {"parameters": describe_parameters(inspect.signature(function).parameters)}


def describe_class(cls):
    own_bases = [base for base in cls.__mro__ if base.__module__.startswith("capsx")]
    members = {}
    for base in reversed(own_bases):
        for name in [*inspect.get_annotations(base), *vars(base)]:
            value = vars(base).get(name)
            if not name.startswith("_") or name in ("__init__", "__call__"):
                members[name] = describe_function(value) if inspect.isfunction(value) else {}
    if dataclasses.is_dataclass(cls):
        members.update({field.name: {} for field in dataclasses.fields(cls)})
    return {"members": members, "abstract": sorted(getattr(cls, "__abstractmethods__", ()))}


def describe(thing):
    if inspect.isclass(thing):
        return describe_class(thing)
    return describe_function(thing) if inspect.isfunction(thing) else {}


def public_names(module):
    if hasattr(module, "__all__"):
        return module.__all__
    defined_here = [
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__ or name.isupper()
    ]
    return [name for name in defined_here if not name.startswith("_")]


def describe_names():
    described = {}
    for module in map(importlib.import_module, MODULES):
        for name in public_names(module):
            described[f"{module.__name__}.{name}"] = describe(getattr(module, name))
    for path in re.findall(r"^::: (\S+)", REFERENCE.read_text(encoding="utf-8"), re.MULTILINE):
        module, _, name = path.rpartition(".")
        described[path] = describe(getattr(importlib.import_module(module), name))
    return described


def describe_plugins():
    return {
        f"{kind} {name}": describe_parameters(parameters_of(registry.load(kind, name)))
        for kind in registry.KINDS
        for name in capsx.available(kind)
    }


def describe_commands():
    group = typer.main.get_command(app)
    return {
        name: {
            flag: {"required": parameter.required, "repeats": parameter.multiple}
            for parameter in command.params
            for flag in parameter.opts
        }
        for name, command in {"": group, **group.commands}.items()
    }


def describe_attributes(folder):
    """The attributes that results and models get in their constructors."""
    data = capsx.dataset("digits", limit=20)
    model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=2, types=1)
    results = capsx.benchmark(out=folder, models=[model], metrics=["density"], dry_run=True)
    instances = {
        "Architecture": capsx.core.Architecture((1, 4, 4), 2),
        "ArrayDataset": capsx.dataset("digits"),
        "Study": capsx.rank(model, data),
        "Results": results,
        "Results.cells": results.cells[0],
        "Results.manifest": results.manifest,
        "Results.manifest.subjects": results.manifest.subjects[0],
        "Results.manifest.explainers": results.manifest.explainers[0],
    }
    return {
        title: sorted(name for name in dir(instance) if not name.startswith("_"))
        for title, instance in instances.items()
    }


if __name__ == "__main__":
    import tempfile

    import torch

    with tempfile.TemporaryDirectory() as scratch:
        attributes = describe_attributes(scratch)
    attributes["Architecture"] = sorted(
        set(attributes["Architecture"]) - set(dir(torch.nn.Module()))
    )
    # One line for each name keeps the file short, and its differences readable.
    sections = {
        "names": describe_names(),
        "plugins": describe_plugins(),
        "commands": describe_commands(),
        "attributes": attributes,
    }
    blocks = []
    for title, entries in sections.items():
        lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
        blocks.append(f' "{title}": {{\n' + ",\n".join(lines) + "\n }")
    print("{\n" + ",\n".join(blocks) + "\n}")
