"""Finding a task from its name, its stored form, or the shape of labels."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from capsx.core.errors import CapsxError
from capsx.core.tasks.multilabel import Multilabel
from capsx.core.tasks.single_label import MULTICLASS, Ordinal
from capsx.core.tasks.task import Task


def task_from(given: Task | str | Mapping[str, Any] | None) -> Task:
    """From a name, or from what `Task.stored` gave. With nothing, it is multiclass."""
    if isinstance(given, Task):
        return given
    fields: Mapping[str, Any] = given if isinstance(given, Mapping) else {"name": given}
    match fields.get("name"):
        case None | "multiclass":
            return MULTICLASS
        case "ordinal":
            return Ordinal(tuple(fields.get("order", ())))
        case "multilabel" if "thresholds" in fields:
            return Multilabel(torch.tensor(fields["thresholds"], dtype=torch.float32, device="cpu"))
        case "multilabel":
            return Multilabel()
    raise CapsxError(
        f"There is no task {fields['name']!r}. The tasks are multiclass, multilabel and ordinal."
    )


def task_of_labels(labels: Tensor) -> Task:
    """Multilabel for a column for each class, and else multiclass."""
    return Multilabel() if labels.ndim == 2 else MULTICLASS
