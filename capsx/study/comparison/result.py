"""What `compare` finds."""

from dataclasses import dataclass, field

import numpy as np

from capsx.core import NOT_IN_JSON
from capsx.stats.differences import ClassDifferences, Differences
from capsx.stats.intervals import Estimate
from capsx.stats.task_figures import IN_JSON_IF_ANY


@dataclass(frozen=True)
class ClassRecalls:
    """The share of one class's images that each model has right."""

    name: str
    images: int
    units: int
    first: Estimate
    second: Estimate


@dataclass(frozen=True)
class Comparison(Differences):
    """Two models on the same images. Every difference is the first's figure minus the second's.

    `accuracy`, `balanced_accuracy` and `auc` each have a `difference`, the `low` and `high` ends of
    its 95% interval, a `p_value`, and each model's own figure as `first` and `second`. So do the
    task's own `figures`, such as `kappa`, and those of each class in `by_class`.
    """

    first_name: str
    second_name: str
    dataset: str
    split: str | None
    conclusion: str  #: one sentence, which balanced accuracy decides
    classes: list[ClassRecalls] = field(repr=False)
    set_apart: int  #: how many of the given images were not scored, since a model has seen them
    warnings: list[str]
    #: The scored images' indices: in the data that was given, or in the split that was named.
    indices: np.ndarray = field(repr=False, compare=False, metadata=NOT_IN_JSON)
    #: Where each class is decided alone, its own tests, corrected for the number of classes.
    by_class: list[ClassDifferences] = field(
        default_factory=list, repr=False, metadata=IN_JSON_IF_ANY
    )
    #: What the two accuracies mean, where the task has to say so.
    definition: str | None = field(default=None, repr=False, metadata=IN_JSON_IF_ANY)
