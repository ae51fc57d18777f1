"""What `inspect` finds, and its form in inspect.json."""

import math
import os
from collections.abc import Mapping, Sized
from dataclasses import Field, dataclass, field, fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np
from torch import Tensor

from capsx.core import NOT_IN_JSON
from capsx.data.splits.duplicate_report import Duplicates
from capsx.stats.classification import Classification

FORMAT_VERSION = 1
#: The analyses whose results are also attributes, in the order of the page.
ATTRIBUTES = {
    "classification": "classification",
    "evidence": "evidence",
    "routing": "routing",
    "viewpoint": "viewpoint",
    "capsule-types": "capsule_types",
    "dimensions": "dimensions",
    "robustness": "robustness",
    "shortcut": "shortcut",
    "duplicates": "duplicates",
}


@dataclass(frozen=True)
class Inspection:
    """A model's figures on a data set. An attribute is None if its analysis did not run."""

    model: str
    dataset: str
    split: str | None  #: None if the data set has no splits
    folds: int | None  #: how many models scored the images out of fold; None for one model
    warnings: list[str]
    #: `accuracy`, `balanced_accuracy`, `auc`, `classes`, `confusion_matrix` and `calibration`.
    classification: Classification | None = None
    #: The pictures that occur more than once.
    duplicates: Duplicates | None = None
    #: The `name`, `tree_score`, `dynamics`, `dead` and `saturated` of each routed layer, in order.
    routing: list[Any] | None = None
    routing_conclusion: Any = None  #: its `verdict` and its `text`
    #: The accuracy `with_routing` and `without_routing`, the `gain`, and the share `changed`.
    ablation: Any = None
    viewpoint: Any = None  #: the `accuracy` of a sample, and its `views` under each transform
    reconstructions: Any = None  #: the decoder's `mean_error`, and its `worst`
    #: The couplings of one image and of its class's mean. They are not in `inspect.json`.
    parse_trees: Any = field(default=None, repr=False, compare=False, metadata=NOT_IN_JSON)
    #: Why an analysis does not apply, or the model has no `ablation` or `reconstructions`, by name.
    not_measured: dict[str, str] = field(default_factory=dict)
    capsule_types: Any = None  #: the images that excite each of the first layer's `types` most
    robustness: Any = None  #: a sample's `accuracy`, and its `corrupted` figures
    #: What a stamp or a hidden region changes, as `test` beside `control`, and whether it `matters`.
    shortcut: Any = None
    #: The error of each analysis from another package that failed, by name.
    failed: dict[str, str] = field(default_factory=dict)
    #: How many of the given images the model has seen; None if it cannot tell.
    seen_images: int | None = None
    #: Whether those were to be scored too. If not, they were set apart.
    include_seen: bool = False
    seen_note: str | None = None  #: that, in a sentence; None if it has seen none
    #: The kinds of place that the model looks at: `classes`, each with its `groups`.
    evidence: Any = None
    dimensions: Any = None  #: what each dimension of a class capsule encodes
    #: The sentences at the top of the page, such as likely shortcuts.
    headlines: list[str] = field(default_factory=list)
    #: The files that the models came from; empty for a model that was given in memory.
    checkpoints: list[str] = field(default_factory=list, kw_only=True)
    capsx_version: str = field(default="", kw_only=True)
    #: Every analysis's result, by name.
    results: dict[str, Any] = field(
        default_factory=dict, repr=False, compare=False, metadata=NOT_IN_JSON
    )
    #: The lines that the command prints.
    printed_lines: list[str] = field(default_factory=list, repr=False, metadata=NOT_IN_JSON)

    def to_dict(self) -> dict[str, Any]:
        """The content of `inspect.json`."""
        others = {name: each for name, each in self.results.items() if name not in ATTRIBUTES}
        return {"format_version": FORMAT_VERSION, **as_json(self), **as_json(others)}


#: No analysis can have one of these names, since its result would replace that key.
RESERVED_NAMES = {"format_version", *(each.name for each in fields(Inspection))} - set(ATTRIBUTES)


def attributes_of(results: Mapping[str, Any], not_measured: Mapping[str, str]) -> dict[str, Any]:
    """The attributes of an `Inspection` that hold these results and reasons."""
    found = {ATTRIBUTES[name]: result for name, result in results.items() if name in ATTRIBUTES}
    reasons = dict(not_measured)
    if routing := results.get("routing"):
        parts = ("routing", "routing_conclusion", "ablation", "reconstructions", "parse_trees")
        found |= {part: getattr(routing, part) for part in parts}
        reasons |= routing.not_measured
    return {**found, "not_measured": reasons}


def _is_stored(of_field: Field[Any], value: Any) -> bool:
    """A field that only some tasks fill is stored where it holds something."""
    if of_field.metadata.get("in_json_if_any"):
        return value is not None and not (isinstance(value, Sized) and not len(value))
    return of_field.metadata.get("in_json", True)


def as_json(value: Any) -> Any:
    """The value in strict JSON's types, in which NaN and infinity are None."""
    if is_dataclass(value):
        stored = [
            each.name for each in fields(value) if _is_stored(each, getattr(value, each.name))
        ]
        return {name: as_json(getattr(value, name)) for name in stored}
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return as_json(value.tolist())
    if isinstance(value, Enum):
        return as_json(value.value)
    if isinstance(value, Mapping):
        return {str(as_json(key)): as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_json(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int):
        return value
    raise TypeError(
        f"inspect.json cannot hold a {type(value).__name__}. Leave it out with "
        "field(metadata=capsx.core.NOT_IN_JSON)."
    )
