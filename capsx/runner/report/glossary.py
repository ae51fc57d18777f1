"""A line for each metric, control and term that a benchmark's report uses."""

from collections.abc import Iterable
from contextlib import suppress

from capsx import registry
from capsx.core import CapsxError
from capsx.core.options import Spec
from capsx.runner.report.display_names import DisplayNames
from capsx.runner.results import Results
from capsx.runner.results.cells import is_unbeatable
from capsx.runner.results.manifest import Entry, summary_of
from capsx.runner.results.routing import TREE_SCORE_IMAGES

CONTROL = (
    "A map made without asking the model about this image: a fixed guess, which ignores the model, "
    "or another image's map. An explainer has to beat both kinds."
)
TREE_SCORE = (
    "The tree score is 0 if each capsule spreads its vote evenly over its parents, and 1 if it "
    f"picks one. It is measured on up to {TREE_SCORE_IMAGES} images a model, and averaged over "
    "routed layers, folds and seeds. It is blank for a model with no routing."
)
INTERVALS = (
    "The AUC is the mean of each class's against the rest. Brackets hold 95% intervals: over the "
    "independent units for a model with one seed, and otherwise over the seeds."
)
UNIT = "A patient, a group of copies, or an image that has neither. Intervals count these."
CONCLUSION_TERMS = {
    "explainer": "A method that draws a map of the pixels behind a model's answer.",
    "score": "In a metric's description, the model's confidence in the explained class.",
    "control": CONTROL,
    "independent unit": UNIT,
}
TABLE_TERMS = {
    "↑ and ↓": "Whether higher or lower is better.",
    "[low, high]": "A 95% interval of the mean, in which every class weighs the same.",
    "independent unit": UNIT,
    "degenerate": "How many of the maps are constant, and so show nothing.",
    "n/a": "Not scored. The reason is listed after the tables.",
}


def metric_lines(results: Results, metrics: Iterable[Entry]) -> dict[str, str]:
    names, lines = DisplayNames(results), {}
    for metric in metrics:
        line = _summary("metric", metric)
        if metric.sanity_limit is not None:
            line += f" It is a sanity check, which a mean above {metric.sanity_limit:g} fails."
        if _has_unsteady_maps(results, metric):
            line += " The limit is lower for an explainer whose maps differ from run to run."
        if _has_unbeatable_control(results, metric):
            line += (
                " A control that ignores the image gets a perfect 0, so the explainers are not "
                "judged against the controls here."
            )
        if line:
            lines[names.metric(metric)] = line.strip()
    return lines


def explainer_lines(results: Results, explainers: Iterable[Entry]) -> dict[str, str]:
    names, lines = DisplayNames(results), {}
    for explainer in explainers:
        line = _summary("explainer", explainer).removeprefix("Control: ")
        if line:
            lines[names.explainer(explainer)] = line[0].upper() + line[1:]
    return lines


def method_lines(results: Results, explainers: Iterable[Entry]) -> dict[str, str]:
    """`explainer_lines`, and a line for each method that one of them stood for."""
    explainers = list(explainers)
    chosen = {
        results.chosen_method(experiment, explainer): None
        for explainer in explainers
        for experiment in results.manifest.subjects
    }
    own = {explainer.label for explainer in explainers}
    methods = [Entry(label, key="") for label in chosen if label and label not in own]
    return explainer_lines(results, [*explainers, *methods])


def control_lines(results: Results) -> dict[str, str]:
    controls = (entry for entry in results.manifest.explainers if entry.control)
    return explainer_lines(results, controls)


def _has_unsteady_maps(results: Results, metric: Entry) -> bool:
    return any(cell.metric is metric and cell.is_unsteady for cell in results.cells)


def _has_unbeatable_control(results: Results, metric: Entry) -> bool:
    columns = (results.column(experiment, metric) for experiment in results.manifest.subjects)
    return any(
        cell.explainer.control and is_unbeatable(cell) for cells in columns for cell in cells
    )


def _summary(kind: str, entry: Entry) -> str:
    """An old run folder stores none, so the plugin is asked if it is still installed."""
    if entry.summary or entry.trouble:
        return entry.summary
    with suppress(CapsxError):
        return summary_of(registry.load(kind, Spec.name_in(entry.label)))
    return ""
