"""table.tex: a benchmark as a table for a paper.

Explainers are rows, under their model, and metrics are columns. Each data set and protocol has a
table of its own, and what would not fit on a page goes on in a further table.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from capsx.drawing.latex import latex_text
from capsx.drawing.words import listed
from capsx.runner.report import coverage
from capsx.runner.report.display_names import DisplayNames
from capsx.runner.report.tables import auc_of, shares
from capsx.runner.results import Results
from capsx.runner.results.cells import Cell
from capsx.runner.results.conclusion import images_and_units
from capsx.runner.results.manifest import Entry, Experiment
from capsx.runner.results.sharing import common_images, mean_cell
from capsx.stats.intervals import Estimate

T = TypeVar("T")
#: One network's experiments, which differ only in their seeds.
Seeds = list[Experiment]

MAX_METRICS, MAX_ROWS = 4, 33
PREAMBLE = r"% Written by capsx. Needs \usepackage{booktabs} and \usepackage{graphicx}."


@dataclass
class JournalColumn:
    """One metric. Each list has an entry for each network."""

    metric: Entry
    estimates: list[list[Estimate | None]]  #: for each explainer
    failed: list[list[bool]]  #: for each explainer, whether it fails this sanity check
    samples: list[Cell | None]  #: any one cell, which tells the images that are averaged
    shared: bool  #: whether those are the same images for all networks

    @property
    def decimals(self) -> int:
        """Three digits of the largest mean, with at most three decimals unless all are tiny."""
        means = [abs(found.value) for block in self.estimates for found in block if found]
        largest = max(means, default=0) or 0.1
        return min(3 if largest >= 0.01 else 6, max(0, 2 - math.floor(math.log10(largest))))

    def is_best(self, network: int, found: Estimate) -> bool:
        """Judged by the printed digits, so that means which look equal are bold together."""
        if self.metric.higher_is_better is None:
            return False
        decimals = self.decimals
        means = [round(other.value, decimals) for other in self.estimates[network] if other]
        return round(found.value, decimals) == (max if self.metric.higher_is_better else min)(means)


def journal_table(results: Results) -> str:
    by_dataset: dict[str, list[Seeds]] = {}
    for seeds, _, _ in results.across_seeds():
        by_dataset.setdefault(seeds[0].dataset, []).append(seeds)
    tables = [table for networks in by_dataset.values() for table in _tables(results, networks)]
    lines = [PREAMBLE] if tables else [PREAMBLE, "% The run has no scored cell yet."]
    for count, (caption, tabular) in enumerate(tables, start=1):
        label = "tab:benchmark" if count == 1 else f"tab:benchmark-{count}"
        lines += _float(caption, label, tabular)
        if count % 10 == 0:
            lines.append(r"\clearpage")  # LaTeX can hold back only so many floats
    return "\n".join(lines) + "\n"


def _tables(results: Results, networks: list[Seeds]) -> Iterator[tuple[str, list[str]]]:
    """The caption and tabular of each of one data set's tables."""
    columns = [_column(results, networks, metric) for metric in results.manifest.metrics]
    columns = [column for column in columns if any(map(any, column.estimates))]
    for protocol in dict.fromkeys(column.metric.protocol for column in columns):
        under_protocol = [column for column in columns if column.metric.protocol == protocol]
        for shown in _even_parts(under_protocol, MAX_METRICS):
            caption = _caption(results, networks, shown)
            for body in _pages(results, networks, shown):
                yield caption, _tabular(DisplayNames(results), shown, body)


def _even_parts(items: list[T], most: int) -> list[list[T]]:
    if not items:
        return [[]]
    size = math.ceil(len(items) / math.ceil(len(items) / most))
    return [items[start : start + size] for start in range(0, len(items), size)]


def _column(results: Results, networks: list[Seeds], metric: Entry) -> JournalColumn:
    def images_of(experiments: Seeds) -> np.ndarray:
        return common_images([cell for one in experiments for cell in results.column(one, metric)])

    common = images_of([experiment for seeds in networks for experiment in seeds])
    column = JournalColumn(metric, [], [], [], shared=len(common) > 0)
    for seeds in networks:
        images = common if column.shared else images_of(seeds)
        by_seed = [results.column(experiment, metric) for experiment in seeds]
        by_explainer = list(zip(*by_seed, strict=True))
        samples = [mean_cell(cells, images) for cells in by_explainer]
        estimates = [one.estimate if one else None for one in samples]
        column.estimates.append([e if e and math.isfinite(e.value) else None for e in estimates])
        column.samples.append(next(filter(None, samples), None))
        # Neither a mean over seeds nor a choice of images may hide a failure.
        column.failed.append(
            [
                any(cell.fails_check for cell in (*cells, sample) if cell)
                for cells, sample in zip(by_explainer, samples, strict=True)
            ]
        )
    return column


def _pages(
    results: Results, networks: list[Seeds], columns: list[JournalColumn]
) -> Iterator[list[str]]:
    """The lines of the table's body, for each page. A network's rows stay together if they can."""
    explainers = results.manifest.explainers
    places = [place for place, row in enumerate(_by_explainer(columns)) if any(row)]
    places.sort(key=lambda place: explainers[place].control)
    page: list[str] = []
    rows = 0
    for network, seeds in enumerate(networks):
        for part in _even_parts(places, MAX_ROWS - 1):
            if rows + 1 + len(part) > MAX_ROWS:
                yield page
                page, rows = [], 0
            heading = _network_heading(results, seeds)
            page += [
                r"\midrule",
                rf"\multicolumn{{{2 + 3 * len(columns)}}}{{@{{}}l}}{{{heading}}} \\",
            ]
            page += _rows(results, network, seeds, part, columns)
            rows += 1 + len(part)
    yield page


def _network_heading(results: Results, seeds: Seeds) -> str:
    measured = [
        f"{name} {100 * found.value:.1f}%"
        for name, found in shares(results, seeds).items()
        if found
    ]
    if auc := auc_of(results, seeds):
        measured.append(f"AUC {auc.value:.3f}")
    if len(seeds) > 1:
        measured.append(f"{len(seeds)} seeds")
    if any(experiment.never_predicted for experiment in seeds):
        measured.append("never predicts some class")
    name = DisplayNames(results).network(seeds[0])
    figures = f" ({latex_text(', '.join(measured))})" if measured else ""
    return rf"\textsf{{{latex_text(name)}}}{figures}"


def _rows(
    results: Results,
    network: int,
    seeds: Seeds,
    places: Sequence[int],
    columns: list[JournalColumn],
) -> Iterator[str]:
    names, among_controls = DisplayNames(results), False
    for place in places:
        explainer = results.manifest.explainers[place]
        name = latex_text(names.method(explainer, *seeds))
        if explainer.control and not among_controls:
            among_controls = True
            yield r"\addlinespace[3pt]"
        name = rf"\quad\textit{{{name}}}" if explainer.control else rf"\quad{{}}{name}"
        yield " & ".join([name, *(_entry(column, network, place) for column in columns)]) + r" & \\"


def _entry(column: JournalColumn, network: int, place: int) -> str:
    """Three cells: the digits before the decimal point, those after it, and the interval."""
    found = column.estimates[network][place]
    if found is None:
        return r"\multicolumn{2}{c@{}}{--} &"
    whole, point, fraction = _number(found.value, column.decimals).partition(".")
    digits = [whole.replace("-", "$-$"), point + fraction]
    if column.failed[network][place]:
        digits[1] += r"$^\dagger$"
    elif column.is_best(network, found):
        digits = [rf"\textbf{{{part}}}" for part in digits]
    interval = ""
    if found.low is not None and found.high is not None:
        low, high = (_number(bound, column.decimals) for bound in (found.low, found.high))
        interval = rf"\scriptsize $[{low}, {high}]$"
    return " & ".join([*digits, interval])


def _number(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}f}"


def _tabular(names: DisplayNames, columns: list[JournalColumn], body: list[str]) -> list[str]:
    headings = (rf"\multicolumn{{3}}{{c}}{{{latex_text(names.metric(c.metric))}}}" for c in columns)
    # The last column is empty. It takes up the width that a long model's heading adds.
    layout = "@{}l" + r" r@{}l@{\hspace{2pt}}l" * len(columns) + "@{}l@{}"
    return [
        rf"\begin{{tabular}}{{{layout}}}",
        r"\toprule",
        " & ".join(["Explainer", *headings]) + r" & \\",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
    ]


def _float(caption: str, label: str, tabular: list[str]) -> list[str]:
    return [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\label{{{label}}}",
        r"\smallskip\footnotesize\setlength{\tabcolsep}{3pt}",
        "% The table is scaled down only if it is wider than the line.",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        *tabular,
        r"\end{table}",
    ]


def _caption(results: Results, networks: list[Seeds], columns: list[JournalColumn]) -> str:
    names, first = DisplayNames(results), networks[0][0]
    folds, split = len(first.folds), results.manifest.settings.get("split")
    source = f"{folds}-fold cross-validation" if folds else f"{split} split"
    counts = [(seeds[0].images or 0, results.units_of(seeds[0])) for seeds in networks]
    sizes = " or ".join(dict.fromkeys(images_and_units(*count) for count in counts))
    sentences = [
        f"Explanation quality on {names(first.dataset)} ({source}, {sizes}), "
        f"under the {names(columns[0].metric.protocol)} protocol.",
        "Values are means within each class and then over classes, with 95% intervals in brackets.",
        _which_images(results, networks, columns),
        *coverage.model_notes(results, [one for seeds in networks for one in seeds]),
    ]
    if any(len(seeds) > 1 for seeds in networks):
        sentences.append("Seeds are averaged first, so the intervals leave out their spread.")
    directions = {column.metric.higher_is_better for column in columns}
    for direction, sentence in (
        (True, "↑: higher is better."),
        (False, "↓: lower is better."),
        (None, "A metric with no arrow has no better direction."),
    ):
        if direction in directions:
            sentences.append(sentence)
    if directions != {None}:
        sentences.append("Bold marks each model's best mean, ties included; it is not a test.")
    if any(any(block) for column in columns for block in column.failed):
        sentences.append("A dagger marks a failed sanity check, which is never bold.")
    sentences.append("Italic rows are controls, which do not ask the model about the image.")
    if any(any(row) and not all(row) for row in _by_explainer(columns)):
        sentences.append("A dash marks what does not apply or was not scored.")
    return latex_text(" ".join(sentences))


def _by_explainer(columns: list[JournalColumn]) -> Iterator[tuple[Estimate | None, ...]]:
    """Each explainer's estimates, over all metrics and networks."""
    return zip(*(block for column in columns for block in column.estimates), strict=True)


def _which_images(results: Results, networks: list[Seeds], columns: list[JournalColumn]) -> str:
    names = DisplayNames(results)
    experiments = [experiment for seeds in networks for experiment in seeds]
    descriptions = []
    for column in columns:
        source = results.shared_images() if column.shared else results
        cells = (
            cell for experiment in experiments for cell in source.column(experiment, column.metric)
        )
        left_out = max(cell.left_out for cell in cells if not cell.explainer.borrows_from)
        if column.shared:
            text = coverage.describe_images(next(filter(None, column.samples)), left_out)
        else:
            sizes = (str(one.images if one else 0) for one in column.samples)
            counts = listed(sizes, coverage.MOST_LISTED)
            text = f"{counts} images; the models share none, so they cannot be compared"
            if left_out:
                text += ", and empty masks are left out"
        descriptions.append((names(column.metric.label), text))
    together = len(experiments) > 1 and all(column.shared for column in columns)
    who = "every model" if together else "the model"
    sentences = [
        f"Only images that {who} classifies correctly are scored."
        if experiments[0].labelled
        else "",
        coverage.by_metric(descriptions),
        coverage.why_fewer_are_shared(results, experiments) if together else "",
    ]
    return " ".join(filter(None, sentences))
