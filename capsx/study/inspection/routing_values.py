"""What `inspect` finds about routing, viewpoints and reconstructions, as finished values."""

from dataclasses import dataclass, field

from torch import Tensor

from capsx.core import RoutedLayer
from capsx.stats.intervals import Estimate


@dataclass(frozen=True)
class LayerFigures:
    """One routed layer. With folds, a figure is the mean of the folds', weighted by their images."""

    name: str
    #: None if no child has two parents, or if the couplings are not shares.
    tree_score: float | None
    dynamics: float | None  #: None then too, and if no model saw two images
    dead: float
    saturated: float
    images: int
    children: int
    parents: int
    #: Whether each child's couplings were never negative and always summed to 1.
    couplings_are_shares: bool
    is_uniform: bool  #: whether every coupling of every image was within 0.1% of uniform
    #: Each fold's own figures; empty for one model.
    folds: list["LayerFigures"] = field(default_factory=list)

    @property
    def images_per_model(self) -> int:
        """The fewest images that any of the models saw."""
        return min(each.images for each in self.folds or [self])


@dataclass(frozen=True)
class Ablation:
    """The same images, scored with routing and with uniform couplings."""

    images: int
    with_routing: Estimate  #: the accuracy
    without_routing: Estimate
    gain: Estimate  #: the first accuracy less the second, with a paired interval
    changed_images: int  #: those whose top class differs
    changed: Estimate  #: their share
    #: The labelled class whose share of changes has the highest lower bound; None if none change.
    most_changed_class: str | None
    changed_in_that_class: Estimate | None


@dataclass(frozen=True)
class RoutingConclusion:
    verdict: str  #: the name of the rule's step that decided
    headline: str
    text: str  #: the headline, and the evidence for it


@dataclass(frozen=True)
class ImageName:
    index: int  #: in the whole split
    path: str | None
    label: str
    predicted: str


@dataclass(frozen=True, eq=False)
class ParseTree:
    """The mean routing of some images of one class."""

    images: int
    picture: Tensor  #: (C, H, W), their mean
    layers: list[RoutedLayer]  #: each as a batch of one, with no poses


@dataclass(frozen=True, eq=False)
class ParseTrees:
    """The trees of one image and of its class, both from the model that scored that image."""

    image: ImageName
    label: int
    fold: int | None  #: counted from 1
    of_image: ParseTree
    of_class: ParseTree
    #: Runs of layers, by number, in which each one's parents are the next one's children.
    chains: list[list[int]]
    into_classes: list[int]  #: the layers whose parents are the class capsules


@dataclass(frozen=True)
class Reconstruction:
    image: ImageName
    error: float  #: the mean squared error of its pixels
    picture: Tensor = field(repr=False, compare=False)
    reconstruction: Tensor = field(repr=False, compare=False)


@dataclass(frozen=True)
class Reconstructions:
    """Each image decoded from its labelled class's capsule."""

    images: int
    mean_error: float
    mean_image_error: float  #: that of always drawing the mean of these images
    worst: list[Reconstruction]


@dataclass(frozen=True)
class Viewpoint:
    """The sample under one change of viewpoint."""

    name: str
    kind: str  #: "rotation", "shift" or "scale"
    amount: float  #: in degrees, as a share of the side, or as a factor
    accuracy: Estimate
    change: Estimate  #: from the originals' accuracy, with a paired interval
    #: The mean of Pearson's correlation between the labelled class's capsule and the original's.
    correlation: float | None
    correlated_images: int  #: those for which it is defined


@dataclass(frozen=True)
class ViewpointTest:
    images: int
    accuracy: Estimate  #: on the originals
    mean_accuracy: float  #: over all the views
    mean_correlation: float | None
    #: The control: the same correlation between two different originals of one class.
    same_class_correlation: float | None
    views: list[Viewpoint]
