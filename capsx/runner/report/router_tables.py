"""What a benchmark says of its routers: a table, its notes, and the rows of routers.csv."""

from collections.abc import Iterator
from typing import Any

from capsx.drawing.tables import Table
from capsx.drawing.words import listed
from capsx.runner.report.coverage import MOST_LISTED
from capsx.runner.report.display_names import DisplayNames
from capsx.runner.report.tables import shares, with_interval
from capsx.runner.results import Results
from capsx.runner.results.cells import estimate_columns
from capsx.runner.results.routing import is_comparable, uniform_beside

ROUTER_COLUMNS = (
    *("dataset", "model", "architecture", "router", "seeds", "accuracy", "balanced_accuracy"),
    *("tree_score", "tree_score_low", "tree_score_high", "paired_seeds", "paired_images"),
    *("accuracy_difference", "accuracy_difference_low", "accuracy_difference_high"),
    *("balanced_difference", "balanced_difference_low", "balanced_difference_high", "verdict"),
    "paired_units",
)
_ABOUT = (
    "Each router minus uniform, which does no routing, in percentage points: the same architecture, "
    "seeds and images. The 95% interval allows for the spread over seeds and over independent units, and a "
    "verdict of better or worse needs it to exclude zero."
)
_ONE_SEED = (
    "With one seed it allows for the images alone, and another training may reverse the verdict: "
    "run it with three seeds or more."
)


def routers_table(results: Results) -> Table:
    """Each router against `uniform`. With no such pair it has no rows, and its note says why."""
    names, rows, seeds = DisplayNames(results), [], []
    for found in results.routers:
        if (versus := found.against_uniform) is None:
            continue
        kind = [names(found.dataset), names.architecture(found.subjects[0]), names(found.router)]
        differences = [with_interval(d, 100) for d in (versus.balanced_accuracy, versus.accuracy)]
        rows.append([*kind, versus.verdict, *differences, str(versus.seeds)])
        seeds.append(versus.seeds)
    headings = ["data set", "model", "router", "verdict"]
    headings += ["balanced accuracy difference", "accuracy difference", "seeds"]
    sentences = [_ABOUT] if rows else []
    if 1 in seeds:
        sentences.append(_ONE_SEED)
    sentences += _why_not_compared(results)
    return Table("Routers against uniform", headings, rows, " ".join(sentences))


def _why_not_compared(results: Results) -> Iterator[str]:
    names, groups = DisplayNames(results), [found.subjects for found in results.routers]
    missing = [found.subjects for found in results.routers if found.against_uniform is None]
    missing = [group for group in missing if is_comparable(group[0])]
    alone = [group[0] for group in missing if not uniform_beside(group, groups)]
    if alone:
        architectures = list(dict.fromkeys(names(experiment.architecture) for experiment in alone))
        routers = [*dict.fromkeys(experiment.router for experiment in alone), "uniform"]
        yield (
            f"There is no model of {listed(architectures, MOST_LISTED)} with the router uniform, "
            "which does no routing. To learn whether routing helps, run the benchmark with the "
            f"routers {listed(routers)}."
        )
    if len(alone) < len(missing):
        yield "This run folder lacks some comparisons. Run the benchmark again to add them."
    if sum(not group[0].checkpoint for group in groups) > 1:
        yield "Given models are not compared with uniform, as they may have been trained differently."


def router_rows(results: Results) -> Iterator[dict[str, Any]]:
    for found in results.routers:
        first, versus = found.subjects[0], found.against_uniform
        means = shares(results, found.subjects)
        accuracy, balanced = means["accuracy"], means["balanced accuracy"]
        row = {
            "dataset": found.dataset,
            "model": first.network,
            "architecture": found.architecture,
            "router": found.router,
            "seeds": len(found.subjects),
            "accuracy": accuracy.value if accuracy else None,
            "balanced_accuracy": balanced.value if balanced else None,
            **estimate_columns(found.tree_score, "tree_score", "tree_score"),
        }
        if versus:
            row |= {"paired_seeds": versus.seeds, "paired_images": versus.images}
            row["paired_units"] = versus.units
            differences = {
                "accuracy_difference": versus.accuracy,
                "balanced_difference": versus.balanced_accuracy,
            }
            for name, difference in differences.items():
                row |= estimate_columns(difference, name, name)
            row["verdict"] = versus.verdict
        yield row
