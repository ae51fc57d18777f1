"""What the terminal shows at the end of a benchmark."""

import textwrap
from collections.abc import Iterator

from capsx.drawing.tables import Table
from capsx.runner.report import glossary, tables
from capsx.runner.report.conclusions import ShownConclusion, shown_conclusions
from capsx.runner.report.pair_tables import pair_sentences, pairs_table
from capsx.runner.report.router_tables import routers_table
from capsx.runner.results import Results

_WIDTH = 100


def summary(results: Results, versus: str | None = None) -> str:
    """The conclusions, the tables and their terms. The answers come again last, where the eye is."""
    compared = list(map(_folded, pair_sentences(results)))
    if not results.cells:
        blocks = [*_model_tables(results), *tables.unscored_lines(results), *compared]
        return "\n\n".join([*blocks, tables.tally(results)])
    shown = shown_conclusions(results)
    terms = glossary.metric_lines(results, results.manifest.metrics)
    terms |= {"control": glossary.CONTROL, **glossary.control_lines(results)}
    choosers = {c.explainer.key: c.explainer for c in results.cells if c.chosen_method}
    terms |= glossary.method_lines(results, choosers.values())
    terms |= {term: glossary.TABLE_TERMS[term] for term in ("degenerate", "independent unit")}
    blocks = [
        *map(_conclusion, shown),
        *_model_tables(results),
        *_tables(results, versus),
        "\n".join(_folded(f"{term}: {line}") for term, line in terms.items()),
        *tables.unscored_lines(results),
        *compared,
        "\n".join([tables.tally(results), *(f"{s.title}: {s.conclusion.headline}" for s in shown)]),
    ]
    return "\n\n".join(blocks)


def _conclusion(shown: ShownConclusion) -> str:
    lines = [_folded(f"  {sentence}") for sentence in shown.conclusion.sentences]
    return "\n".join([f"Conclusion for {shown.title}", *lines])


def _model_tables(results: Results) -> Iterator[str]:
    for table in (
        tables.models_table(results),
        tables.task_figures_table(results),
        pairs_table(results),
        routers_table(results),
    ):
        grid = [table.title, table.text()] if table.rows else []
        if grid or table.note:
            yield "\n".join([*grid, _folded(table.note)]).rstrip("\n")


def _tables(results: Results, versus: str | None) -> Iterator[str]:
    manifest = results.manifest
    scored = [experiment for experiment in manifest.subjects if experiment.shards]
    every: list[Table] = []
    for experiment in scored:
        every += tables.overview_tables(results, experiment)
    if versus:
        compared = results.against(versus)
        for experiment in scored:
            every += [
                tables.leaderboard(results, experiment, m, compared) for m in manifest.metrics
            ]
    for table in every:
        if table.rows:
            yield f"{table.title}\n{table.text()}\n{table.note}".rstrip("\n")
    if results.against_controls:
        yield _folded(tables.LEGEND)


def _folded(text: str) -> str:
    return textwrap.fill(
        text, _WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )
