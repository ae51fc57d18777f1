"""What `inspect` and `rank` measured."""

from collections.abc import Collection, Mapping
from typing import Any

from capsx.core import input_noun
from capsx.core.options import Spec
from capsx.drawing.paper.methods import Citation, Words, cite, cited_list
from capsx.drawing.words import counted
from capsx.study.methods.models import element_noun, size_words
from capsx.study.methods.statistics import interval_words


def explainer_citation(*labels: str) -> Citation:
    return cite(*(f"explainer {Spec.name_in(label)}" for label in labels))


def inspection_words(results: Mapping[str, Any], seed: int, figures: Collection[str] = ()) -> Words:
    """`results` are those of the analyses that ran, by name. `figures` names the task's own."""
    if not results:
        return []
    names = cited_list((name, cite(f"analysis {name}")) for name in results)
    words: Words = [f"With the seed {seed}, we ran these analyses of capsx inspect: ", *names, ". "]
    if classification := results.get("classification"):
        words += interval_words(classification.auc is not None, figures)
    if evidence := results.get("evidence"):
        num_axes = len(evidence.input_size)
        around = f"the {element_noun(num_axes)}s around them"
        features = "the model's features there" if evidence.layers else around
        studied = counted(evidence.images, input_noun(num_axes))
        words += [
            f"For the evidence, the heatmaps of {studied} were made by {evidence.method}",
            explainer_citation(evidence.method),
            f", and their peaks were grouped by k-means on {features}. Reliance on a group was "
            f"measured by hiding {size_words(evidence.crop_size)} around each peak, against an equal "
            "patch elsewhere. ",
        ]
    return words


def ranking_words(decodes: bool, method: str | None, noun: str = "image") -> Words:
    words: Words = [
        f"Each {noun} was ranked within each of its classes by the model's score for that class"
    ]
    words += [cite("method ranking"), ". "]
    if decodes:
        words += ["Images were compared with their decodings by SSIM", cite("method ssim"), ". "]
    if method:
        words += [f"Heatmaps were made by {method}", explainer_citation(method), ". "]
    return words
