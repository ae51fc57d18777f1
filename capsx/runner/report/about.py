"""What a benchmark's page says that it was made from."""

from capsx.core import ANY_AXES, input_noun
from capsx.drawing.words import listed
from capsx.runner.report.display_names import DisplayNames
from capsx.runner.results import Results
from capsx.study.provenance import terms

_MOST_NAMED = 6


def kinds_of_input(results: Results) -> list[int]:
    """The numbers of spatial axes that its data sets have."""
    named = results.manifest.settings.get("inputs", "images").split(", ")
    return [num_axes for num_axes in sorted(ANY_AXES) if f"{input_noun(num_axes)}s" in named]


def about(results: Results) -> dict[str, str]:
    manifest, names = results.manifest, DisplayNames(results)
    models = dict.fromkeys(map(names.network, manifest.subjects))
    datasets = dict.fromkeys(names(experiment.dataset) for experiment in manifest.subjects)
    split = manifest.settings.get("split", "")
    if folds := manifest.settings.get("folds"):
        split += f", in {folds} folds"
    facts = {
        "Run folder": results.out.resolve().name,
        "Models": listed(models, _MOST_NAMED),
        "Data": listed(datasets, _MOST_NAMED),
        "Split": split,
        **terms(kinds_of_input(results)),
        "capsx": manifest.environment.get("capsx", ""),
    }
    return {label: text for label, text in facts.items() if text}
