"""What `inspect` finds, a section at a time."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from capsx.stats.classification import Classification
from capsx.study.inspection.capsule_type_values import CapsuleTypes
from capsx.study.inspection.duplicate_conflicts import Duplicates
from capsx.study.inspection.robustness_values import Robustness
from capsx.study.inspection.routing_values import (
    Ablation,
    LayerFigures,
    ParseTrees,
    Reconstructions,
    RoutingConclusion,
    ViewpointTest,
)
from capsx.study.inspection.shortcut_values import Shortcut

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
    #: The `name`, `tree_score`, `dynamics`, `dead` and `saturated` of each routed layer, in order.
    #: This and the next five are None with `routing=False`.
    routing: list[LayerFigures] | None = None
    routing_conclusion: RoutingConclusion | None = None  #: its `verdict` and its `text`
    #: The accuracy `with_routing` and `without_routing`, the `gain`, and the share `changed`.
    ablation: Ablation | None = None
    #: The `accuracy` of a sample, and its `views` under rotation, shift and scale.
    viewpoint: ViewpointTest | None = None
    reconstructions: Reconstructions | None = None  #: the decoder's `mean_error`, and its `worst`
    #: The couplings of one image and of its class's mean. They are not in `inspect.json`.
    parse_trees: ParseTrees | None = field(default=None, repr=False, compare=False)
    #: Why the model has no `routing`, `ablation` or `reconstructions`, under that name.
    not_measured: dict[str, str] = field(default_factory=dict)
    #: The images that excite each of the first layer's `types` most. None if they were not asked for.
    capsule_types: CapsuleTypes | None = None
    #: A sample's `accuracy`, and its `corrupted` figures. None with `robustness=False`.
    robustness: Robustness | None = None
    #: What a stamp or a hidden region changes, as `test` beside `control`, and whether it `matters`.
    shortcut: Shortcut | None = None

    def to_dict(self) -> dict[str, Any]:
        """The content of `inspect.json`."""
        content = {"format_version": FORMAT_VERSION, **asdict(replace(self, parse_trees=None))}
        del content["classification"]["roc_curves"], content["parse_trees"]
        if self.reconstructions:
            for each in content["reconstructions"]["worst"]:
                del each["picture"], each["reconstruction"]
                each.update(each.pop("image"))
        for section in ("capsule_types", "robustness", "shortcut"):
            if content[section]:
                del content[section]["pictures"]
        return content
