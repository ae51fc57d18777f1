"""What a model was and how it was trained, from its checkpoints' descriptions."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from capsx.core import Architecture, input_noun
from capsx.core.options import Spec
from capsx.core.tasks.naming import task_from
from capsx.drawing.paper.methods import Words, cite
from capsx.drawing.words import listed

#: A checkpoint's description: its blueprint, and its history as `training`.
Description = Mapping[str, Any]
_SCHEDULES = {
    "one-cycle": "a one-cycle schedule that peaked at a learning rate of {lr}",
    "decay": "a learning rate of {lr}, multiplied by {decay} after each epoch",
}
_SWITCHES = {
    "standardise": "Inputs were standardised by the training {noun}s' mean and standard deviation",
    "balance": "Every class was drawn equally often",
    "keep_best": "The epoch with the best balanced accuracy on validation {noun}s was kept",
}


def element_noun(num_axes: int) -> str:
    return {1: "sample", 2: "pixel", 3: "voxel"}[num_axes]


def size_words(sides: Sequence[int]) -> str:
    """As `28 × 28 pixels`, or `140 samples`."""
    return f"{' × '.join(map(str, sides))} {element_noun(len(sides))}s"


def noun_of(description: Description) -> str:
    """What one of that model's inputs is called."""
    return input_noun(len(description["input_shape"]) - 1)


def descriptions_of(models: Iterable[Architecture]) -> list[Description]:
    """One for each fold, whether the folds score apart or as one model."""
    folds = (fold for model in models for fold in getattr(model, "folds", [model]))
    return [
        fold.blueprint
        | {"name": fold.name, "input_shape": fold.input_shape, "training": fold.history}
        | {"task": fold.task.stored()}
        for fold in folds
    ]


def model_words(name: str, descriptions: Sequence[Description]) -> Words:
    """`descriptions` are those of one network's folds or seeds."""
    histories = [each["training"] for each in descriptions]
    words = _network(name, descriptions[0])
    if not all(history.get("settings") for history in histories):
        return [*words, "There is no record of its training."]
    earlier = [history["earlier"] for history in histories if "earlier" in history]
    if earlier:
        datasets = _each_value(history.get("dataset", "other data") for history in earlier)
        words.append(f"It had been trained before, on {datasets}, and went on from those weights. ")
    noun, task = noun_of(descriptions[0]), task_from(descriptions[0].get("task"))
    words += _training(histories, noun)
    if task.chosen_on_validation and all(each["settings"]["epochs"] for each in histories):
        words.append(
            f" Its {task.chosen_on_validation} were chosen on validation {noun}s that it was not "
            f"fitted to, {task.how_chosen}."
        )
    return words


def _network(name: str, description: Description) -> Words:
    channels, *sides = description["input_shape"]
    size = f"{channels}-channel {input_noun(len(sides))}s of {size_words(sides)}"
    if "architecture" not in description:
        return [f"The model {name} was defined outside capsx, and took {size}. "]
    architecture, options = description["architecture"], description.get("options", {})
    words: Words = [f"The model {name} had capsx's architecture {architecture}"]
    words.append(cite(f"architecture {Spec.name_in(architecture)}"))
    if Spec.name_in(architecture) in ("backbone", "cnn") and (trunk := options.get("trunk")):
        family = "resnet" if re.match(r"resnet\d+(\.|$)", trunk) else ""
        words += [f" on the trunk {trunk}", cite(f"trunk {family}"), " from timm"]
        words.append(cite("library timm"))
        if not {"pretrained", "frozen"} & set(options):
            words.append(", which was pretrained and frozen")
        options = {key: value for key, value in options.items() if key != "trunk"}
    if router := description.get("router"):
        words += [f", with {router} routing", cite(f"router {Spec.name_in(router)}")]
    words.append(f", and took {size}. ")
    if options:
        given = listed(f"{key}={value}" for key, value in options.items())
        words.append(f"It was built with {given}, and otherwise with the architecture's defaults. ")
    return words


def _training(histories: Sequence[Description], noun: str) -> Words:
    every = [history["settings"] for history in histories]
    shown = {key: _each_value(each[key] for each in every if key in each) for key in every[0]}
    dataset = _each_value(history["dataset"] for history in histories)
    who = "It was trained"
    if (fold := histories[0].get("fold")) and histories[1:]:
        who = f"In {fold['count']}-fold cross-validation, each fold's model was trained"
    elif fold:
        who = f"As fold {fold['number']} of {fold['count']} of a cross-validation, it was trained"
    epochs = "epoch" if shown["epochs"] == "1" else "epochs"
    words: Words = [
        f"{who} on {shown['images']} {noun}s of {dataset} for {shown['epochs']} {epochs} with Adam",
        cite("optimiser adam"),
        f", in batches of {shown['batch_size']}, with ",
        _SCHEDULES[every[0]["schedule"]].format(**shown),
        f" and a weight decay of {shown['weight_decay']}. " if every[0]["weight_decay"] else ". ",
    ]
    if every[0].get("decoder_epochs"):
        words.append(f"The decoder was then trained alone (epochs: {shown['decoder_epochs']}). ")
    if shown["augment"] == "none":
        words.append(f"The {noun}s were not augmented. ")
    else:
        words.append(f"The {noun}s were augmented by {listed(shown['augment'].split(','))}. ")
    for key, sentence in _SWITCHES.items():
        words += _where_true(sentence.format(noun=noun), [each.get(key) for each in every])
    mixed = [history.get("bf16") for history in histories]
    words += _where_true("Training used bfloat16 mixed precision", mixed)
    seeds = list(dict.fromkeys(str(each["seed"]) for each in every))
    return [*words, f"The {'seeds were' if seeds[1:] else 'seed was'} {listed(seeds)}."]


def _where_true(sentence: str, flags: Sequence[Any]) -> list[str]:
    count = sum(map(bool, flags))
    if count == len(flags):
        return [f"{sentence}. "]
    return [f"{sentence} for {count} of the {len(flags)} models. "] if count else []


def _each_value(values: Iterable[Any]) -> str:
    """Folds can differ, as in their numbers of images."""
    distinct = sorted(set(values))
    if isinstance(distinct[0], str):
        return listed(distinct, last_word="or")
    ends = (f"{value:,}" for value in (distinct[0], distinct[-1]))
    return " to ".join(dict.fromkeys(ends))
