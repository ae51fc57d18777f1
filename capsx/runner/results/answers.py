"""Which images a model classified correctly, as stored, and whether that is near chance."""

import numpy as np
import torch
from torch import Tensor

from capsx.core import Task
from capsx.runner.results.manifest import Experiment
from capsx.runner.results.store import Store
from capsx.stats.accuracy import AccuracySummary, chance_warning
from capsx.stats.answers import Answers

#: The outcome of a record of answers that has the images' paths.
IMAGES = "images"


def rightly_found(
    task: Task, labels: Tensor, predicted: Tensor, correct: Tensor, class_count: int
) -> Tensor:
    """(N, J) bool, the classes that each image has and is given. Their maps may be scored."""
    is_given = task.present(predicted, class_count) | correct[:, None]  # as among the top k
    return task.present(labels, class_count) & is_given


def stored_answers(store: Store, experiment: Experiment) -> dict[str, np.ndarray]:
    """`labels`, `correct` and `group_ids`, in an order that a data set's trained models share.

    Empty unless every fold's are stored. `indices`, `scores` and `predicted` come with them, but an
    older folder lacks those, and may lack `group_ids`.
    """
    folds = [store.record(one.answers).tensors if one.answers else {} for one in experiment.parts]
    for fold, part in zip(folds, experiment.parts, strict=True):
        if "scores" in fold:
            fold["predicted"] = part.task.decide(fold["scores"])
    names = [name for name in folds[0] if all(name in fold for fold in folds)]
    return {name: np.concatenate([fold[name].numpy() for fold in folds]) for name in names}


def graded_answers(answers: dict[str, np.ndarray], task: Task) -> Answers:
    """From `stored_answers`. With one label, `correct` says all that is needed."""
    labels, correct = torch.from_numpy(answers["labels"]), torch.from_numpy(answers["correct"])
    predicted = torch.from_numpy(answers.get("predicted", answers["labels"]))
    return Answers.of(task, labels, predicted, correct, answers.get("group_ids"))


def stored_paths(store: Store, part: Experiment) -> list[str | None]:
    """Each image's file, if it has one, for a single model whose answers have scores."""
    return list(store.record(part.answers).outcomes[IMAGES]["paths"])


def classified_units(store: Store, experiment: Experiment) -> int | None:
    """How many independent units its accuracy rests on; None if the folder does not say."""
    group_ids = stored_answers(store, experiment).get("group_ids")
    return None if group_ids is None else len(np.unique(group_ids))


def is_near_chance(store: Store, experiment: Experiment) -> bool:
    """As the run found it. An older folder's answers are put to the same rule."""
    if experiment.near_chance is not None:
        return experiment.near_chance
    return experiment.accuracy is not None and _summary(store, experiment).is_near_chance


def near_chance_warning(store: Store, experiment: Experiment) -> str:
    """With the figures that show it, as far as the run folder holds them."""
    summary = _summary(store, experiment)
    chance = f"chance {summary.chance:.1%}"
    if summary.balanced_low is not None and summary.balanced_low <= summary.chance:
        chance += f"; the balanced accuracy may be as low as {summary.balanced_low:.1%}"
    return chance_warning(experiment.title, f"{accuracy_figures(experiment)}, {chance}")


def accuracy_figures(experiment: Experiment) -> str:
    shares = {
        "accuracy": experiment.accuracy,
        "balanced accuracy": experiment.balanced_accuracy,
        "majority's share": experiment.majority_share,
    }
    return ", ".join(f"{name} {share:.1%}" for name, share in shares.items() if share is not None)


def _summary(store: Store, experiment: Experiment) -> AccuracySummary:
    """An older folder has no predicted classes, and then its `never_predicted` says nothing."""
    answers = stored_answers(store, experiment) or _answers_from_counts(experiment)
    labels, correct = answers["labels"], answers["correct"]
    return AccuracySummary.of(
        labels,
        answers.get("predicted", labels),
        experiment.classes,
        correct,
        experiment.top_k,
        answers.get("group_ids"),
        task=experiment.task,
    )


def _answers_from_counts(experiment: Experiment) -> dict[str, np.ndarray]:
    """Answers with the majority's share and the lower of the accuracies that the folder holds."""
    assert experiment.images and experiment.accuracy is not None
    count, classes = experiment.images, len(experiment.classes)
    majority = round(count * (experiment.majority_share or 1 / classes))
    others = 1 + np.arange(count - majority) % max(1, classes - 1)
    labels = np.sort(np.concatenate([np.zeros(majority, dtype=int), others]))
    accuracies = (experiment.accuracy, experiment.balanced_accuracy)
    share = min(accuracy for accuracy in accuracies if accuracy is not None)
    # The right answers are spread evenly, so that every class has that share of them.
    correct = np.diff(np.round(share * np.arange(count + 1))) > 0
    return {"labels": labels, "correct": correct}
