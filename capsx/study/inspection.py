"""What `inspect` finds, a section at a time."""

from dataclasses import asdict, dataclass
from typing import Any

from capsx.study.classification import Classification
from capsx.study.duplicate_conflicts import Duplicates

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Inspection:
    """A model's figures on a data set, with an attribute for each section of the report."""

    model: str
    dataset: str
    split: str | None  #: None if the data set lists no splits
    folds: int | None  #: how many models scored the images out of fold; None for one model
    warnings: list[str]
    #: `accuracy`, `balanced_accuracy`, `auc`, `classes`, `confusion_matrix` and `calibration`.
    classification: Classification
    #: The pictures that occur under two labels or in two splits. None if they were not searched for.
    duplicates: Duplicates | None

    def to_dict(self) -> dict[str, Any]:
        """The content of `inspect.json`."""
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        del content["classification"]["roc_curves"]
        return content
