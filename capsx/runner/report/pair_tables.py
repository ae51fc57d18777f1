"""What a benchmark says of its models in pairs: sentences, a table, and comparisons.csv."""

from collections.abc import Iterator
from typing import Any

from capsx.drawing.tables import Table
from capsx.runner.report.display_names import DisplayNames
from capsx.runner.results import Results
from capsx.runner.results.conclusion import images_and_units
from capsx.runner.results.model_pairs import MOST_CROSSED, ModelPair
from capsx.stats.difference_words import conclusion, named_differences, p_text, signed
from capsx.stats.differences import Difference

PAIR_COLUMNS = (
    *("dataset", "first", "second", "figure", "first_value", "second_value", "difference"),
    *("difference_low", "difference_high", "p_value", "images", "units"),
)
#: More sentences than this would invite picking the one that passed by luck.
_MOST_SENTENCES = 3
_ABOUT = (
    "The first model minus the second, on the images that both were scored on, with accuracies in "
    "percentage points. The 95% intervals and the p-values count independent units. They allow for "
    "the luck of the images, and not for that of a training."
)


def pair_sentences(results: Results) -> list[str]:
    """A sentence for each pair, if they are few."""
    if len(results.comparisons) > _MOST_SENTENCES:
        return []
    names, sentences = DisplayNames(results), []
    for pair in results.comparisons:
        found = pair.differences
        verdict = conclusion(found, names.model(pair.first), names.model(pair.second))
        sample = images_and_units(found.images, found.units)
        sentences.append(f"{verdict} This rests on {sample} of {names(pair.first.dataset)}.")
    if len(sentences) > 1:
        sentences.append(_not_corrected(results))
    return sentences


def pairs_table(results: Results) -> Table:
    names, rows = DisplayNames(results), []
    for pair in results.comparisons:
        models = f"{names.model(pair.first)} minus {names.model(pair.second)}"
        found = pair.differences
        for figure, difference in named_differences(found).items():
            p_value = "" if difference.p_value is None else p_text(difference.p_value)
            figures = [figure, _difference_text(difference, figure), p_value]
            sizes = [f"{found.images:,}", f"{found.units:,}"]
            rows.append([names(pair.first.dataset), models, *figures, *sizes])
    headings = ["data set", "models", "figure", "difference", "p", "images", "units"]
    sentences = [_ABOUT] if rows else []
    if len(results.comparisons) > 1:
        sentences.append(_not_corrected(results))
    return Table("Models in pairs", headings, rows, " ".join([*sentences, *_left_out(results)]))


def _not_corrected(results: Results) -> str:
    return (
        f"The p-values are not corrected for the {len(results.comparisons):,} pairs: of pairs that "
        "do not differ, one in twenty has p < 0.05."
    )


def _left_out(results: Results) -> Iterator[str]:
    networks: dict[str, set[str]] = {}
    for experiment in filter(results.figures, results.manifest.subjects):
        networks.setdefault(experiment.dataset, set()).add(experiment.network)
    counts = list(map(len, networks.values()))
    if any(count > MOST_CROSSED for count in counts):
        yield f"With more than {MOST_CROSSED} networks, each is compared with the first alone."
    expected = sum(n - 1 if n > MOST_CROSSED else n * (n - 1) // 2 for n in counts)
    compared = {(p.first.dataset, p.first.network, p.second.network) for p in results.comparisons}
    if len(compared) < expected:
        yield "Two models are not compared if they share no unseen image, or differ in their classes."


def _difference_text(found: Difference, figure: str) -> str:
    text = signed(found.difference, figure)
    if found.low is None or found.high is None:
        return text
    return f"{text} [{signed(found.low, figure)}, {signed(found.high, figure)}]"


def pair_rows(pairs: list[ModelPair]) -> Iterator[dict[str, Any]]:
    for pair in pairs:
        for figure, found in named_differences(pair.differences).items():
            yield {
                "dataset": pair.first.dataset,
                "first": pair.first.model,
                "second": pair.second.model,
                "figure": figure.lower().replace(" ", "_"),
                "first_value": found.first.value,
                "second_value": found.second.value,
                "difference": found.difference,
                "difference_low": found.low,
                "difference_high": found.high,
                "p_value": found.p_value,
                "images": pair.differences.images,
                "units": pair.differences.units,
            }
