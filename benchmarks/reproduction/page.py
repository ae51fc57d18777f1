"""Make the tables of docs/reproduction.md from the results under benchmarks/results."""

import argparse
import csv
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path

from tabulate import tabulate

from capsx.runner.results.cells import BETTER, SAME, WORSE

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/reproduction.md"
DATASETS = {"mnist": "MNIST", "cifar10": "CIFAR-10", "mstar": "MSTAR"}
ARCHITECTURES = ["dr", "dr-conv", "dr-tra", "em"]
RIVALS = ["grad-cam", "grad-cam++", "score-cam"]
CAMS = [*RIVALS, "caps-cam"]
MORE_DIMENSIONS = [f"caps-cam:top_z={z}" for z in (4, 6, 8)]
OTHERS = ["vote-map", "integrated-gradients", "centre", "random"]
METRICS = ["average-drop", "average-increase", "aopc"]
PROTOCOLS = ["paper", "default"]
COUNTS = ["Wins", "Ties", "Losses"]

Row = dict[str, str]
Table = list[list[str]]  # the headings first
#: The paper's figure by data set, architecture, explainer and metric.
Published = dict[tuple[str, ...], str]


@cache
def read(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def rows(file: str, **wanted: str) -> list[Row]:
    every = read(ROOT / f"benchmarks/results/{file}.csv")
    return [row for row in every if wanted.items() <= row.items()]


def mean(file: str, column: str = "mean", **wanted: str) -> float:
    return statistics.fmean(float(row[column]) for row in rows(file, **wanted))


def code(names: Iterable[str]) -> list[str]:
    return [f"`{name}`" for name in names]


def models() -> Iterable[tuple[str, str, dict[str, str]]]:
    """Each model's title, grid and columns."""
    for dataset, title in DATASETS.items():
        for architecture in ARCHITECTURES:
            yield (
                f"{title} `{architecture}`",
                "compact",
                {"dataset": dataset, "model": architecture},
            )
    yield "MNIST `dr`, `paper` size", "paper-size", {"dataset": "mnist", "model": "dr"}


def beside(ours: str, published: Published, model: Row, explainer: str, metric: str) -> str:
    theirs = published.get((model["dataset"], model["model"], explainer, metric))
    return f"{ours} ({theirs})" if theirs else ours


def accuracy(published: Published) -> Table:
    cells = [
        beside(
            f"{100 * mean(f'{grid}/models', 'accuracy', **model):.1f}",
            published,
            model,
            "",
            "accuracy",
        )
        for _, grid, model in models()
    ]
    lines = ([title, *cells[4 * n : 4 * n + 4]] for n, title in enumerate(DATASETS.values()))
    return [["", *code(ARCHITECTURES)], *lines, ["MNIST, `paper` size", cells[-1], "", "", ""]]


def scores(published: Published, metric: str, protocol: str, explainers: list[str]) -> Table:
    table = [["", *code(explainers)]]
    for title, grid, model in models():
        line = [title]
        for explainer in explainers:
            found = rows(
                f"{grid}/results", **model, explainer=explainer, metric=metric, protocol=protocol
            )
            ours = f"{float(found[0]['mean']):.1f}" if found else ""
            line.append(
                beside(ours, published, model, explainer, metric)
                if found and protocol == "paper"
                else ours
            )
        if all(line[1:3]):  # the paper-size model has no top-Z sweep
            table.append(line)
    return table


def tally(verdicts: Iterable[str], order: tuple[str, str, str]) -> list[str]:
    counts = Counter(verdicts)
    return [str(counts[verdict]) for verdict in order]


def against_rivals(rivals: list[str], **wanted: str) -> list[str]:
    """Caps-CAM's wins, ties and losses. versus.csv judges the rival, so its "worse" is a win."""
    found = (row for rival in rivals for row in rows("compact/versus", explainer=rival, **wanted))
    return tally((row["verdict"] for row in found), (WORSE, SAME, BETTER))


def against_best_control(**wanted: str) -> list[str]:
    own = rows("compact/results", explainer="caps-cam", **wanted)
    return tally((row["verdict"] for row in own), (BETTER, SAME, WORSE))


def records(heading: str, contests: dict[str, Callable[..., list[str]]]) -> Table:
    """A row for each metric and contest, with the wins, ties and losses under each protocol."""
    counts = [f"{count}, {protocol}" for protocol in PROTOCOLS for count in COUNTS]
    table = [["Metric", heading, *counts]]
    for metric in METRICS:
        for title, record in contests.items():
            line = [f"`{metric}`", title]
            for protocol in PROTOCOLS:
                line += record(metric=metric, protocol=protocol)
            table.append(line)
    return table


def by_rival(_: Published, rivals: list[str], with_controls: bool = False) -> Table:
    contests = {f"`{rival}`": partial(against_rivals, [rival]) for rival in rivals}
    if with_controls:
        contests["the best control"] = against_best_control
    return records("Caps-CAM against", contests)


def by_architecture(_: Published) -> Table:
    contests = {f"`{name}`": partial(against_rivals, RIVALS, model=name) for name in ARCHITECTURES}
    return records("Architecture", contests)


def looks(_: Published) -> Table:
    """Means over the twelve models."""
    explainers, results = [*CAMS, "vote-map", "integrated-gradients"], "compact/results"
    lines: dict[str, Callable[[str], str]] = {
        "roughness": lambda e: f"{mean('compact/shapes', explainer=e, metric='roughness'):.3f}",
        "density, paper": lambda e: (
            f"{mean(results, explainer=e, metric='density', protocol='paper'):.2f}"
        ),
        "density, default": lambda e: (
            f"{mean(results, explainer=e, metric='density', protocol='default'):.2f}"
        ),
        "constant maps": lambda e: (
            f"{mean(results, 'degenerate', explainer=e) / mean(results, 'n', explainer=e):.0%}"
        ),
        "ms a map, one thread": lambda e: (
            f"{1000 * mean(results, 'seconds_per_image', explainer=e):.1f}"
        ),
    }
    return [
        ["", *code(explainers)],
        *([name, *map(cell, explainers)] for name, cell in lines.items()),
    ]


def regions(_: Published) -> Table:
    explainers = ["even", "caps-cam", "score-cam", "vote-map"]
    places = [("mstar", "vehicle"), ("mstar", "shadow"), ("mstar", "ground"), ("cifar10", "border")]
    lines = (
        [
            f"{DATASETS[d]} {region}",
            *(
                f"{mean('compact/shapes', dataset=d, metric=region, explainer=e):.0%}"
                for e in explainers
            ),
        ]
        for d, region in places
    )
    return [["Share of the map's mass on", "(its area)", *code(explainers[1:])], *lines]


def readings(_: Published) -> Table:
    scorings = [
        ("average-drop", "paper"),
        ("average-increase", "paper"),
        ("average-drop", "default"),
        ("aopc", "default"),
    ]
    table = [["Data set", "Reading", *(f"`{metric}`, {protocol}" for metric, protocol in scorings)]]
    explainers = dict.fromkeys(row["explainer"] for row in rows("readings/results"))
    labels = [label for label in explainers if label.startswith("caps-cam")]
    for dataset, title in DATASETS.items():
        for label in labels:
            mean_of = partial(mean, "readings/results", dataset=dataset, explainer=label)
            cells = [f"{mean_of(metric=m, protocol=p):.1f}" for m, p in scorings]
            table.append([title, f"`{label.partition(':')[2] or label}`", *cells])
    return table


TABLES: dict[str, Callable[[Published], Table]] = {
    "accuracy": accuracy,
    "drop": partial(scores, metric="average-drop", protocol="paper", explainers=CAMS + OTHERS),
    "increase": partial(
        scores, metric="average-increase", protocol="paper", explainers=CAMS + OTHERS
    ),
    "top-z": partial(
        scores, metric="average-drop", protocol="paper", explainers=["caps-cam", *MORE_DIMENSIONS]
    ),
    "default-drop": partial(
        scores, metric="average-drop", protocol="default", explainers=CAMS + OTHERS
    ),
    "aopc": partial(scores, metric="aopc", protocol="default", explainers=CAMS + OTHERS),
    "wins": partial(by_rival, rivals=[*RIVALS, "vote-map"], with_controls=True),
    "top-z-wins": partial(by_rival, rivals=MORE_DIMENSIONS),
    "wins-by-architecture": by_architecture,
    "looks": looks,
    "regions": regions,
    "readings": readings,
}


def drawn(name: str, published: Published) -> str:
    headings, *lines = TABLES[name](published)
    return tabulate(lines, headings, "github", disable_numparse=True)


def rewritten(text: str, published: Published) -> str:
    def table(match: re.Match[str]) -> str:
        unpadded = re.sub(r"(?<= ) +|(?<=---)-+", "", drawn(match[1], published))
        return f"<!-- table: {match[1]} -->\n\n{unpadded}\n\n<!-- end -->"

    return re.sub(r"<!-- table: ([\w-]+) -->.*?<!-- end -->", table, text, flags=re.DOTALL)


def main() -> None:
    names = ("dataset", "architecture", "explainer", "metric")
    options = argparse.ArgumentParser(description=__doc__)
    about = f"rewrite the page, given the paper's tables as a CSV of {', '.join(names)}, percent"
    options.add_argument("--rewrite", type=Path, metavar="PAPER.csv", help=about)
    if (paper := options.parse_args().rewrite) is None:
        print("\n\n".join(f"{name}\n\n{drawn(name, {})}" for name in TABLES))
        return
    published = {tuple(map(row.get, names)): row["percent"] for row in read(paper)}
    PAGE.write_text(rewritten(PAGE.read_text(encoding="utf-8"), published), encoding="utf-8")


if __name__ == "__main__":
    main()
