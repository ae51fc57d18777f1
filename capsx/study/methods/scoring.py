"""The methods of a study: which images were scored, and by which models."""

import platform
from collections.abc import Sequence
from importlib import metadata

import numpy as np

from capsx import __version__, registry
from capsx.api.fold_models import FoldModels
from capsx.core import Dataset, input_noun
from capsx.data.views import underlying
from capsx.drawing.paper.methods import Citation, Methods, Words, cite
from capsx.drawing.words import counted, listed
from capsx.study.methods.models import descriptions_of, model_words
from capsx.study.methods.software import software_words

_MOST_CLASSES = 12


def study_methods(
    models: Sequence[FoldModels],
    data: Dataset,
    group_ids: np.ndarray,
    seen_note: str | None,
    analysis: Words,
    names: Sequence[str] = (),
) -> Methods:
    """`data` has the images that were scored, and `analysis` says what was done with them."""
    methods = Methods()
    names = names or [descriptions_of(each.models)[0]["name"] for each in models]
    named = list(zip(names, models, strict=True))
    scored = [_scoring(name, each, group_ids) for name, each in named]
    methods.add(*_data_words(data, group_ids), *scored, seen_note or "")
    for name, each in named:
        methods.add(*model_words(name, descriptions_of(each.models)))
    methods.add(*analysis, data.task.accuracy_note if data.labelled else "")
    versions = {name: metadata.version(name) for name in ("torch", "torchvision", "numpy")}
    versions |= {"capsx": __version__, "python": platform.python_version()}
    methods.add(*software_words(versions))
    return methods


def _data_words(data: Dataset, group_ids: np.ndarray) -> Words:
    split = f"the {data.split_name} split of " if data.split_name and not data.unsplit else ""
    noun = input_noun(data.preprocessing.num_axes)
    words: Words = [f"We scored {counted(len(data), noun)} of {split}{data.name}", _source(data)]
    words += _label_words(data, noun) if data.labelled else [", which had no labels. "]
    if (units := len(np.unique(group_ids))) < len(data):
        tied = "" if data.groups is None else f"the {noun}s of a named group, and "
        words.append(
            f"They formed {counted(units, 'independent unit')}, since {tied}the copies of a "
            f"{'picture' if noun == 'image' else noun} counted as one. "
        )
    return words


def _label_words(data: Dataset, noun: str) -> Words:
    present = data.task.present(data.labels, len(data.classes)).numpy()
    counts = present.sum(axis=0)
    if len(data.classes) > _MOST_CLASSES:
        words: Words = [f", in {np.count_nonzero(counts):,} classes. "]
    else:
        classes = (f"{name} ({count:,})" for name, count in zip(data.classes, counts, strict=True))
        words = [f", in the classes {listed(classes)}. "]
    sizes = present.sum(axis=1)
    if (sizes != 1).any():
        words.append(
            f"Of the {noun}s, {(sizes > 1).sum():,} had several classes and {(sizes == 0).sum():,} "
            "had none. "
        )
    if unknown := int((~data.task.known(data.labels, len(data.classes))).sum()):
        words.append(f"Unknown labels ({unknown:,}) were left out of the figures. ")
    if (grades := data.task.grades(data.classes)) is not None:
        in_order = (name for _, name in sorted(zip(grades, data.classes, strict=True)))
        words.append(f"The classes were grades, in the order {listed(in_order, _MOST_CLASSES)}. ")
    return words


def _source(data: Dataset) -> Citation:
    """By its class, since a user's folder may have the name of a published data set."""
    kind = type(underlying(data))
    plugins = (each for each in registry.plugins("dataset") if each.package == registry.BUILT_IN)
    return cite(*(f"dataset {plugin.name}" for plugin in plugins if plugin.load() is kind))


def _scoring(name: str, models: FoldModels, group_ids: np.ndarray) -> str:
    if not models.are_folds:
        count = len(models.models[0].members)
        return f"The scores of {name} were the mean of its {count} folds'. " if count > 1 else ""
    noun = input_noun(models.models[0].num_axes)
    sentence = f"For {name}, each {noun} was scored by the model of the fold that held it out"
    units = len(np.unique(group_ids))
    are_whole = len(set(zip(group_ids, models.of_image, strict=True))) == units < len(group_ids)
    return f"{sentence}, and no unit lay in two folds. " if are_whole else f"{sentence}. "
