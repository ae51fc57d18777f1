"""Giving a data set the task that the user asked for."""

from collections.abc import Sequence

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError
from capsx.core.tasks.multilabel import Multilabel
from capsx.core.tasks.naming import task_from
from capsx.core.tasks.single_label import Ordinal
from capsx.core.tasks.task import Task
from capsx.data.labels.cells import joins_classes
from capsx.data.labels.grades import order_of_names


def takes_several_labels(task: Task | str | None) -> bool:
    """For the readers of labels, which alone may ask."""
    return isinstance(task_from(task), Multilabel)


def takes_grades(task: Task | str | None) -> bool:
    return isinstance(task_from(task), Ordinal)


def set_task(data: Dataset, asked: Task | str | None, order: Sequence[str] | None = None) -> None:
    """For a data set whose items take their labels from its `labels`. `order` is the user's."""
    task = task_from(asked)
    if asked is None or not data.labelled:
        return
    if takes_several_labels(task):
        if not takes_several_labels(data.task):
            _check_none_joins(data)
            data.labels = data.task.present(data.labels, len(data.classes)).long()
            data.notes = [*data.notes, "Each image has one class, and all others count as absent."]
        task = Multilabel()  # thresholds are a model's
    elif takes_several_labels(data.task):
        raise CapsxError(f"{data.name} has several labels for an image, unlike task={task}.")
    elif isinstance(task, Ordinal) and not task.order:
        has_own = isinstance(data.task, Ordinal) and not order
        task = data.task if has_own else Ordinal(tuple(order or order_of_names(data.classes)))
    task.grades(data.classes)  # which refuses a class that has no place in the order
    data.task = task


def _check_none_joins(data: Dataset) -> None:
    for name in data.classes:
        if "|" in name or joins_classes(" ".join(name.replace("+", " ").split()), data.classes):
            raise CapsxError(
                f"The class {name!r} of {data.name} seems to join several. They are told apart only "
                "in a listing, a table of signals or a .npz, so give the labels in one of those."
            )
