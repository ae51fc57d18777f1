"""The names under which a report shows data sets, models, explainers and metrics."""

from collections.abc import Mapping
from dataclasses import replace

from capsx.core.errors import unknown_name
from capsx.core.options import Spec
from capsx.runner.results import Results
from capsx.runner.results.manifest import (
    Entry,
    Experiment,
    Manifest,
    as_labelled,
    checked_display_names,
    with_bare_names,
)


def with_names(manifest: Manifest, names: Mapping[str, str]) -> Manifest:
    """A copy with these display names over its own. A name that the run lacks is refused."""
    known = sorted(with_bare_names(_labels(manifest)))
    names = {as_labelled(name, known): text for name, text in checked_display_names(names).items()}
    for name in names:
        if name not in known:
            raise unknown_name("name of this run", name, known)
    kept = {old: text for old, text in manifest.names.items() if Spec.name_in(old) not in names}
    return replace(manifest, names={**kept, **names})


def _labels(manifest: Manifest) -> set[str]:
    labels = {entry.label for entry in (*manifest.explainers, *manifest.metrics)}
    labels |= {metric.protocol for metric in manifest.metrics}
    for experiment in manifest.subjects:
        labels |= {experiment.dataset, experiment.model, experiment.network}
        labels |= {experiment.architecture, experiment.router}
    return labels - {""}


class DisplayNames:
    """The user's name for a label where there is one, and else the label.

    A name for `caps-cam` also serves `caps-cam:top_z=4`. The options stay if the run has the plugin
    with other options too, so that the two can be told apart.
    """

    def __init__(self, results: Results) -> None:
        self._names = results.manifest.names
        self._manifest, self._results = results.manifest, results

    def __call__(self, label: str) -> str:
        if label in self._names:
            return self._names[label]
        plugin, colon, options = label.partition(":")
        if not colon or plugin not in self._names:
            return label
        others = _labels(self._manifest) - {label}
        # A model's label is its architecture's, followed by its router and seed.
        rivals = [
            o for o in others if o.partition(":")[0] == plugin and not o.startswith(f"{label}/")
        ]
        return f"{self._names[plugin]} ({options})" if rivals else self._names[plugin]

    def architecture(self, experiment: Experiment) -> str:
        """The model's name where its router has a column of its own."""
        label = experiment.network
        has_router = label == f"{experiment.architecture}/{experiment.router}"
        return self(experiment.architecture if has_router and label not in self._names else label)

    def network(self, experiment: Experiment) -> str:
        """The model's name without its seed."""
        label = experiment.network
        if label not in self._names and label == f"{experiment.architecture}/{experiment.router}":
            return f"{self(experiment.architecture)}/{self(experiment.router)}"
        return self(label)

    def model(self, experiment: Experiment) -> str:
        if experiment.model in self._names:
            return self(experiment.model)
        return self.network(experiment) + experiment.model.removeprefix(experiment.network)

    def experiment(self, experiment: Experiment) -> str:
        return f"{self.model(experiment)} on {self(experiment.dataset)}"

    def method(self, explainer: Entry, *experiments: Experiment) -> str:
        """An explainer's name, with what it stood for in these models, as in `auto (vote-map)`."""
        chosen = (self._results.chosen_method(one, explainer) for one in experiments)
        methods = ", ".join(dict.fromkeys(map(self, filter(None, chosen))))
        return f"{self(explainer.label)} ({methods})" if methods else self(explainer.label)

    def explainer(self, explainer: Entry, *experiments: Experiment) -> str:
        return self.method(explainer, *experiments) + (" (control)" if explainer.control else "")

    def metric(self, metric: Entry) -> str:
        return self(metric.label) + {True: " ↑", False: " ↓", None: ""}[metric.higher_is_better]
