"""What a run folder says about itself. With the stored tasks, it is enough to build the report."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from capsx.core.errors import CapsxError, unknown_name
from capsx.core.options import Spec
from capsx.core.tasks.naming import task_from
from capsx.core.tasks.task import Task
from capsx.runner.keys import task_file

OK, NOT_APPLICABLE, FAILED, PENDING = "ok", "n/a", "failed", "pending"
LEFT_OUT = "left out as a costly pair; name both the explainer and the metric to run it"


@dataclass
class Entry:
    """An explainer, an analysis, or a metric under one protocol."""

    label: str
    key: str
    #: (status, reason) if it cannot run at all.
    trouble: tuple[str, str] | None = None
    #: A line that says what it is. The first release stored none.
    summary: str = ""
    #: Whether the run's conclusions rest on this metric, or on this control that borrows.
    decides: bool = False
    sanity_limit: float | None = None
    #: For a metric, whether it runs the explainer again.
    reruns: bool = False
    control: bool = False
    #: For an explainer that gives each image another's map, the explainer that makes those.
    borrows_from: str = ""
    signed: bool = False
    protocol: str = ""
    higher_is_better: bool | None = None
    curve_axes: tuple[str, str] = ("", "")
    #: The name of a metric to show beside this one.
    read_beside: str | None = None
    #: A costly explainer meets a costly metric only if the user named both.
    costly: bool = False
    named: bool = False
    #: For a control that is made from the data: by shard, the key of what it was made from.
    made_from: dict[str, str] = field(default_factory=dict)

    @property
    def is_fixed_guess(self) -> bool:
        """Whether it is a control that never looks at the model."""
        return self.control and not self.borrows_from


@dataclass
class Experiment:
    """One model on one data set."""

    dataset: str
    model: str
    architecture: str = ""
    router: str = ""
    seed: int | None = None
    classes: list[str] = field(default_factory=list)
    top_k: int = 1
    parameters: int | None = None
    training_seconds: float | None = None
    checkpoint: str = ""
    accuracy: float | None = None
    images: int | None = None
    #: (status, reason) if none of its cells can be scored.
    trouble: tuple[str, str] | None = None
    #: Why an explainer or a metric does not apply, by its key.
    unmet: dict[str, str] = field(default_factory=dict)
    #: Keys of the groups of correctly classified images, once they are known.
    shards: list[str] = field(default_factory=list)
    #: The key of a few misclassified images, which are explained for the gallery but not scored.
    mistakes: str | None = None
    #: The file with the gallery's images.
    examples: str | None = None
    #: Why this run could not use an earlier model that was in its folder.
    why_retrained: str = ""
    #: These three are None until its images are classified, and in a folder of the first release.
    balanced_accuracy: float | None = None
    majority_share: float | None = None
    never_predicted: list[str] | None = None
    #: What a reader of its figures must be told.
    warnings: list[str] = field(default_factory=list)
    #: Where its shards' images are in the data set, if its model classified only a part of that.
    #: As in a shard, an image comes once for each of its maps.
    indices: list[int] = field(default_factory=list)
    #: For a cross-validated experiment, the folds that it pools. Each has a model of its own.
    folds: list["Experiment"] = field(default_factory=list)
    #: For one of those, its number.
    fold: int | None = None
    #: The key of its mean training mask, if it has one.
    mean_mask: str = ""
    #: By a shard's key, the key of the images that lend it their maps.
    lenders: dict[str, str] = field(default_factory=dict)
    #: The files with its tree scores, and with which images it got right. Older folders have none.
    routing: str = ""
    answers: str = ""
    #: By an analysis's label, the file with its columns.
    analyses: dict[str, str] = field(default_factory=dict)
    #: The independent unit of each of its shards' images, numbered alike for a data set's models.
    #: Older folders have none, and count images.
    group_ids: list[int] = field(default_factory=list)
    #: `AccuracySummary.is_near_chance` of the images that it classified. Older folders have None.
    near_chance: bool | None = None
    #: Sentences that every report shows, such as how many training images were set apart.
    notes: list[str] = field(default_factory=list)
    #: Without labels it has no accuracy, and each image's predicted class stands for its label.
    labelled: bool = True
    #: `stated_task` of its model on its data. Folds each have their own.
    stored_task: dict[str, Any] = field(default_factory=dict)

    @property
    def task(self) -> Task:
        """With folds it is the first one's, which reads all labels but decides only on its own."""
        return task_from(self.parts[0].stored_task)

    @property
    def title(self) -> str:
        title = f"{self.model} on {self.dataset}"
        return title if self.fold is None else f"{title} (fold {self.fold})"

    @property
    def network(self) -> str:
        """Its model's label without the seed."""
        return self.model.removesuffix(f"/seed{self.seed}")

    @property
    def parts(self) -> list["Experiment"]:
        """Those that have a model of their own: its folds, or else itself."""
        return self.folds or [self]

    @property
    def status(self) -> str:
        """`OK` once its images are classified."""
        if self.trouble:
            return self.trouble[0]
        return PENDING if self.images is None else OK

    @property
    def retraining_note(self) -> str:
        if not self.why_retrained:
            return ""
        return f"{self.title} is trained again: {self.why_retrained}."

    def stopped(self, status: str, reason: str) -> "Experiment":
        """A copy none of whose cells can be scored."""
        return replace(self, trouble=(status, reason))


@dataclass
class Manifest:
    settings: dict[str, Any]
    environment: dict[str, Any]
    explainers: list[Entry]
    metrics: list[Entry]
    subjects: list[Experiment]
    #: The text that a report shows in place of a name.
    names: dict[str, str] = field(default_factory=dict)
    analyses: list[Entry] = field(default_factory=list)

    def explainer_named(self, label: str) -> Entry:
        entries = {entry.label: entry for entry in self.explainers}
        tidy = str(Spec.parse(label))
        if tidy not in entries:
            raise unknown_name("explainer of this run", label, entries)
        return entries[tidy]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Manifest":
        return cls(
            stored["settings"],
            stored["environment"],
            [Entry(**entry) for entry in stored["explainers"]],
            [_metric_entry(entry) for entry in stored["metrics"]],
            [_experiment(experiment) for experiment in stored["subjects"]],
            stored.get("names", {}),
            [Entry(**entry) for entry in stored.get("analyses", [])],
        )


def _experiment(stored: dict[str, Any]) -> Experiment:
    folds = [Experiment(**fold) for fold in stored.get("folds", [])]
    return replace(Experiment(**stored), folds=folds)


def _metric_entry(stored: dict[str, Any]) -> Entry:
    """The first release stored no `read_beside`, and knew these metrics by their names."""
    if "read_beside" not in stored and stored["label"].startswith("average-"):
        return Entry(**stored, read_beside="density")
    return Entry(**stored)


def with_bare_names(labels: Collection[str]) -> set[str]:
    """`dr:types=2` also answers to `dr`. A label may be a path, which is no valid spec."""
    return {*labels, *map(Spec.name_in, labels)} - {""}


def checked_display_names(table: Any) -> dict[str, str]:
    if not isinstance(table, Mapping | None):
        raise CapsxError(f"names must be a table from a name to its text, got {table!r}.")
    for name, text in (table or {}).items():
        if not (isinstance(name, str) and isinstance(text, str) and text.strip()):
            raise CapsxError(f"The display name of {name!r} must be text, got {text!r}.")
    return dict(table or {})


def as_labelled(name: str, labels: Collection[str]) -> str:
    """The label that `name` means, whatever the order of its options; else `name` itself."""
    if isinstance(name, str) and name not in labels:
        with suppress(CapsxError):  # a path or a model's label is no valid spec
            if (tidy := str(Spec.parse(name))) in labels:
                return tidy
    return name


def score_file(shard: str, explainer: Entry) -> str:
    key = explainer.key + explainer.made_from.get(shard, "")
    return task_file(shard, key)


def is_left_out(*entries: Entry) -> bool:
    """Whether these are a costly pair that the user did not name."""
    costly = [entry for entry in entries if entry.costly]
    return len(costly) > 1 and not all(entry.named for entry in costly)


def why_not_scored(experiment: Experiment, *entries: Entry) -> tuple[str, str] | None:
    """The status and reason of a cell that cannot be scored, where that is known without running it."""
    for entry in entries:
        if entry.key in experiment.unmet:
            return NOT_APPLICABLE, experiment.unmet[entry.key]
    for entry in entries:
        if entry.trouble:
            return entry.trouble
    if is_left_out(*entries):
        return NOT_APPLICABLE, LEFT_OUT
    return experiment.trouble


def summary_of(plugin: object) -> str:
    """Its `summary`, or else the first line of its docstring."""
    declared = getattr(plugin, "summary", "")
    if declared and isinstance(declared, str):
        return declared
    return (plugin.__doc__ or "").strip().partition("\n")[0]
