"""A benchmark's results from given per-image values, with no model."""

from pathlib import Path
from types import SimpleNamespace

import torch

from capsx.runner.results import Results
from capsx.runner.results.manifest import Entry, Experiment, Manifest, score_file
from capsx.runner.results.records import MAPS, Record

CLASSES = ["benign", "malignant", "normal"]
SANITY_CHECK = {"higher_is_better": False, "reruns": True, "sanity_limit": 0.8}
DECLARED = {
    "borrowed": {"control": True, "borrows_from": "auto", "decides": True},
    "deletion": {"higher_is_better": False},
    "density": {"higher_is_better": None},
    "relevance-gain": {"decides": True},
    "model-sensitivity": SANITY_CHECK,
    "class-sensitivity": SANITY_CHECK,
    "max-sensitivity": {"higher_is_better": False, "reruns": True},
}
CONTROLS = ("centre", "constant", "ink", "random")


def subject(model, images, **fields):
    """A model that scored these images. An image's class is its index modulo 3.

    Without `group_ids` and `near_chance`, it is as an older run folder has it.
    """
    described = {
        "dataset": "scans",
        "classes": CLASSES,
        "accuracy": 0.8,
        "balanced_accuracy": 0.75,
        "majority_share": 0.56,
        "never_predicted": [],
        "images": 780,
        "parameters": 1000,
    }
    return Experiment(model=model, shards=[model], indices=list(images), **described | fields)


def made_up(subjects, explainers, metrics, value, names=None, files=None):
    """`value(model, explainer, metric, index)` gives each score. A None fails its cell.

    `files` has further records, by their file's name.
    """
    explainers = [
        Entry(name, name, **{"control": name in CONTROLS} | DECLARED.get(name, {}))
        for name in explainers
    ]
    metrics = [
        Entry(name, name, protocol="default", **{"higher_is_better": True} | DECLARED.get(name, {}))
        for name in metrics
    ]
    records = dict(files or {})
    for one in subjects:
        indices = torch.tensor(one.indices)
        for explainer in explainers:
            record = records[score_file(one.model, explainer)] = Record()
            record.tensors |= {"indices": indices, "targets": indices % 3}
            record.tensors["degenerate"] = torch.zeros(len(indices), dtype=torch.bool)
            record.outcomes[MAPS] = {"status": "ok", "seconds": 1.0}
            for metric in metrics:
                scores = [value(one.model, explainer.key, metric.key, i) for i in one.indices]
                if None in scores:
                    record.outcomes[metric.key] = {"status": "failed", "reason": "it broke"}
                    continue
                record.tensors[f"{metric.key}/values"] = torch.tensor(scores).float()
                record.outcomes[metric.key] = {"status": "ok"}
    store = SimpleNamespace(folder=Path("run"), record=records.__getitem__)
    return Results(
        store, Manifest({"split": "test"}, {}, explainers, metrics, subjects, names or {})
    )
