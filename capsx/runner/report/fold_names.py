"""The short path by which other commands take a network's folds from a run folder."""

import re
from collections import Counter

from capsx.core.options import Spec
from capsx.data.splits.fold_lists import SUFFIX
from capsx.runner.results import Results
from capsx.runner.results.manifest import Experiment

_LONGEST_STEM = 100


def fold_lists(results: Results) -> dict[str, Experiment]:
    """By its file's name, each cross-validated model whose folds are all trained."""
    folded = [experiment for experiment in results.manifest.subjects if experiment.folds]
    uses: Counter[str] = Counter()
    lists = {}
    for experiment in folded:
        stem = _stem(experiment, folded)
        uses[stem.casefold()] += 1
        if (count := uses[stem.casefold()]) > 1:
            stem += f"+{count}"  # no stem has a plus of its own
        if experiment.checkpoint:
            lists[stem + SUFFIX] = experiment
    return lists


def _stem(experiment: Experiment, folded: list[Experiment]) -> str:
    """Its architecture's name, with only what tells it from the others of that name."""
    name = Spec.name_in(experiment.architecture)
    namesakes = [one for one in folded if Spec.name_in(one.architecture) == name]
    parts = [name]
    for own, *others in zip(*map(_traits, [experiment, *namesakes]), strict=True):
        if own and len(set(others)) > 1:
            parts.append(own)
    return re.sub(r"[^\w.]+", "-", "-".join(parts))[:_LONGEST_STEM].strip("-")


def _traits(experiment: Experiment) -> list[str]:
    options = experiment.architecture.partition(":")[2]
    return [options, experiment.router, experiment.dataset, f"seed{experiment.seed}"]
