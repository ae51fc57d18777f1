"""Named numbers of a whole model, as they are stored: its tree scores, and its analyses' columns."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from capsx.runner.results.manifest import FAILED, OK, Entry, Experiment, Manifest
from capsx.runner.results.records import Record
from capsx.runner.results.store import Store

NamedNumbers = list[tuple[str, float | None]]


@dataclass(frozen=True)
class Fields:
    """The keys under which a record holds the outcome, the names within that, and the values."""

    outcome: str
    names: str
    values: str


TREE_SCORES = Fields("routing", "layers", "tree_scores")
COLUMNS = Fields("analysis", "names", "values")


@dataclass(frozen=True)
class ModelMeasurement:
    """What one task found of one model. With folds, each has its own."""

    title: str
    status: str
    reason: str
    numbers: NamedNumbers
    warnings: list[str]

    @classmethod
    def read(cls, store: Store, file: str | None, fields: Fields, title: str) -> "ModelMeasurement":
        """With no file it is pending, as in an unfinished or an older run."""
        record = store.record(file) if file else Record()
        status, outcome = record.status(fields.outcome), record.outcomes.get(fields.outcome, {})
        numbers: NamedNumbers = []
        if status == OK:
            pairs = zip(outcome[fields.names], record.tensors[fields.values].tolist(), strict=True)
            numbers = [(name, None if math.isnan(value) else value) for name, value in pairs]
        return cls(title, status, outcome.get("reason", ""), numbers, outcome.get("warnings", []))


def warnings_of(measurements: Iterable[ModelMeasurement]) -> list[str]:
    messages = []
    for one in measurements:
        messages += one.warnings
        if one.status == FAILED:
            messages.append(f"The {one.title} could not be measured: {one.reason}")
    return messages


def mean_if_known(values: Sequence[float | None]) -> float | None:
    """None unless there are values and all are known, so that a part never passes for all."""
    known = [value for value in values if value is not None]
    return fmean(known) if known and len(known) == len(values) else None


class StoredAnalyses:
    """Reads the columns that a run's analyses gave its models."""

    def __init__(self, store: Store, manifest: Manifest, taken: Collection[str]) -> None:
        """`taken` are the headings that the tables have already."""
        self._found = {
            (id(part), analysis.label): _measurement(store, part, analysis)
            for experiment in manifest.subjects
            for part in experiment.parts
            for analysis in manifest.analyses
            if not part.trouble
        }
        self.measurements = list(self._found.values())
        columns = [
            (label, name) for (_, label), found in self._found.items() for name, _ in found.numbers
        ]
        labels = [analysis.label for analysis in manifest.analyses]
        columns = sorted(dict.fromkeys(columns), key=lambda column: labels.index(column[0]))
        #: By heading: the label of the analysis, and its own name for the column.
        self.columns = _by_heading(columns, taken)

    def values(self, experiment: Experiment) -> dict[str, float | None]:
        """By heading. With folds, the mean of their values."""
        return {
            heading: mean_if_known([self._value(part, *column) for part in experiment.parts])
            for heading, column in self.columns.items()
        }

    def _value(self, part: Experiment, label: str, name: str) -> float | None:
        found = self._found.get((id(part), label))
        return dict(found.numbers).get(name) if found else None


def _measurement(store: Store, part: Experiment, analysis: Entry) -> ModelMeasurement:
    title = f"analysis {analysis.label} of {part.title}"
    if analysis.trouble:
        return ModelMeasurement(title, *analysis.trouble, numbers=[], warnings=[])
    return ModelMeasurement.read(store, part.analyses.get(analysis.label), COLUMNS, title)


def _by_heading(
    columns: list[tuple[str, str]], taken: Collection[str]
) -> dict[str, tuple[str, str]]:
    """A name that another column has too is followed by its analysis, so that none is lost."""
    uses = Counter([*taken, *(name for _, name in columns)])
    headed: dict[str, tuple[str, str]] = {}
    for label, name in columns:
        heading = name
        if uses[name] > 1:
            while heading in uses or heading in headed:
                heading += f" ({label})"
        headed[heading] = label, name
    return headed
