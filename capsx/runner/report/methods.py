"""A benchmark's methods section, from its manifest and the checkpoints in its folder."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from capsx.core import input_noun
from capsx.core.options import Spec
from capsx.drawing.paper.methods import Citation, Methods, Words, cite, cited_list
from capsx.drawing.words import counted, listed
from capsx.runner.report.about import kinds_of_input
from capsx.runner.report.display_names import DisplayNames
from capsx.runner.results import Results
from capsx.runner.results.manifest import OK, Entry, Experiment
from capsx.runtime.tensor_files import metadata
from capsx.study.methods.analyses import explainer_citation
from capsx.study.methods.models import Description, model_words
from capsx.study.methods.software import software_words
from capsx.study.methods.statistics import interval_words, paired_test_words

#: A manifest has only a data set's name, and a user's own folder may well have this one.
_COMMON_NAME = "digits"


def benchmark_methods(results: Results) -> Methods:
    manifest, names, methods = results.manifest, DisplayNames(results), Methods()
    networks: dict[tuple[str, str], list[Experiment]] = defaultdict(list)
    for experiment in manifest.subjects:
        if experiment.status == OK:
            networks[experiment.dataset, experiment.network].append(experiment)
    for seeds in networks.values():
        name = names.network(seeds[0])
        if descriptions := _descriptions(results, seeds):
            words = model_words(name, descriptions)
        else:
            words = [f"The run holds no record of how the model {name} was trained."]
        methods.add(*words, " ", *_scoring(results, seeds[0]))
    methods.add(*_statistics(results))
    methods.add(*_explainer_words(results))
    words = software_words(manifest.environment)
    if hardware := manifest.environment.get("hardware"):
        words.append(f" The machine that started the run had this hardware: {hardware}.")
    methods.add(*words)
    return methods


def _noun(results: Results) -> str:
    first, *others = kinds_of_input(results)
    return "input" if others else input_noun(first)


def _descriptions(results: Results, seeds: Sequence[Experiment]) -> list[Description]:
    """Empty unless the folder has the checkpoint of every seed and fold."""
    files = [results.out / part.checkpoint for seed in seeds for part in seed.parts]
    with suppress(OSError, ValueError, KeyError, TypeError):
        found = []
        for file in files:
            with file.open("rb") as opened:
                found.append(json.loads(metadata(opened)["capsx"]))
        return found
    return []


def _scoring(results: Results, experiment: Experiment) -> Words:
    dataset, split = Spec.name_in(experiment.dataset), results.manifest.settings.get("split")
    how = "It was scored"
    if experiment.folds:
        split = None if split == "train" else split  # the default, also for data with no splits
        how = f"With each {_noun(results)} given to the fold that held it out, it was scored"
    words: Words = [
        f"{how} on {counted(experiment.images or 0, _noun(results))} of "
        f"{DisplayNames(results)(experiment.dataset)}",
        cite("" if dataset == _COMMON_NAME else f"dataset {dataset}"),
        f" ({split} split). " if split else ". ",
    ]
    if (units := results.units_of(experiment)) and units < (experiment.images or 0):
        words.append(f"They formed {counted(units, 'independent unit')}. ")
    return [*words, " ".join(results.notes_of(experiment))]


def _statistics(results: Results) -> Words:
    figures = list(filter(None, map(results.figures, results.manifest.subjects)))
    if not figures:
        return []
    has_auc = any(each.auc for each in figures)
    words = interval_words(has_auc, {name for each in figures for name in each.figures})
    if pairs := [pair.differences for pair in results.comparisons]:
        words += paired_test_words(
            any(each.units < each.images for each in pairs), has_auc, _noun(results)
        )
    if len(pairs) > 1:
        words.append(f"The p-values were not corrected for the {len(pairs):,} pairs of models.")
    return words


def _explainer_words(results: Results) -> Words:
    """Only what gave a value is named."""
    cells, names = results.with_status(OK), DisplayNames(results)
    if not cells:
        return []
    explainers = {cell.explainer.label: cell.explainer for cell in cells}.values()
    metrics = {cell.metric.label: cell.metric for cell in cells}

    def explainer(entry: Entry) -> tuple[str, Citation]:
        used = [cell.subject for cell in cells if cell.explainer is entry]
        chosen = filter(None, (results.chosen_method(subject, entry) for subject in used))
        return names.method(entry, *used), explainer_citation(entry.label, *chosen)

    words: Words = []
    if methods := [explainer(entry) for entry in explainers if not entry.control]:
        words += ["Heatmaps were made by ", *cited_list(methods), ". "]
    if controls := [names(entry.label) for entry in explainers if entry.control]:
        words.append(f"The controls were {listed(controls)}. ")
    measures = ((names(label), cite(f"metric {Spec.name_in(label)}")) for label in metrics)
    counts = [cell.images for cell in cells]
    images = " to ".join(dict.fromkeys(f"{count:,}" for count in (min(counts), max(counts))))
    words += ["The maps were scored by ", *cited_list(measures)]
    protocols = list(dict.fromkeys(names(cell.metric.protocol) for cell in cells))
    words.append(f", under capsx's {listed(protocols)} protocol{'s' if protocols[1:] else ''}")
    words.append(f", on {images} {_noun(results)}s for each model and explainer")
    if "seed" in results.manifest.settings:
        words.append(f", chosen with the seed {results.manifest.settings['seed']}")
    if any(cell.subject.labelled for cell in cells):
        words.append(
            f". Of labelled {_noun(results)}s, only those that were classified correctly were scored"
        )
    return [*words, "."]
