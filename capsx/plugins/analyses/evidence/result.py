"""What `evidence` finds."""

from dataclasses import dataclass, field

from torch import Tensor

from capsx.core import NOT_IN_JSON, input_noun
from capsx.plugins.analyses.image_classes import Label


@dataclass(frozen=True)
class Member:
    index: int  #: in the data that was given
    position: tuple[int, ...]  #: of the peak in the model's input, as its row and column
    label: Label | None = field(hash=False)  #: the true one, if the data has labels
    path: str | None


@dataclass(frozen=True)
class Crop:
    pixels: Tensor  #: (C, H, W), or (C, L) of a signal
    #: Top, left, height and width of what was hidden, in shares of the pixels. None if all was.
    hidden: tuple[float, float, float, float] | None


@dataclass(frozen=True)
class Group:
    """One kind of place."""

    share: float  #: of its class's peaks
    #: The mean margin with the crop's shape hidden elsewhere, less that with the crop hidden.
    reliance: float
    reliance_interval: tuple[float, float] | None  #: None for one independent unit
    reliance_images: int  #: how many members it was measured on
    margin: float  #: those members' mean margin with nothing hidden
    centre: tuple[float, ...]  #: the peaks' median position
    at_one_place: (
        bool  #: whether most peaks lie there, and the pictures' layout does not explain it
    )
    #: The share of peaks inside the mask, among the `masked_images`, whose masks are not empty.
    inside_masks: float | None
    masked_images: int
    outside_masks: bool  #: whether most peaks lie well clear of the masks
    shortcut: bool  #: whether it is a likely one
    members: list[Member]  #: the most typical first
    #: Of the first members of different independent units, if the class is drawn.
    crops: dict[Member, Crop] = field(
        default_factory=dict, repr=False, compare=False, metadata=NOT_IN_JSON
    )


@dataclass(frozen=True)
class ClassEvidence:
    name: str
    images: int  #: the studied images that are predicted as this class, and have a peak
    groups: list[Group]  #: the largest first


@dataclass(frozen=True)
class Evidence:
    """For each predicted class, the kinds of place on which the model's maps peak."""

    classes: list[ClassEvidence]
    method: str  #: that `auto` chose
    layers: list[str]  #: whose features were grouped; none if the crops' pixels were
    images: int  #: how many were studied
    of_images: int
    blank_maps: int
    unread_masks: str | None  #: why the data's masks could not be used
    fold: int | None  #: the only one that was used, if the folds' trunks differ
    input_size: tuple[int, ...]
    crop_size: tuple[int, ...]
    comparisons: int  #: how many groups lie where a shortcut might; their intervals hold together
    labelled: bool = True  #: whether labels said which classes the masks outline
    #: What a class's margin is measured from.
    must_beat: str = field(default="its strongest rival", metadata=NOT_IN_JSON)
    #: How many images have no predicted class, and so no map.
    unpredicted: int = field(default=0, metadata=NOT_IN_JSON)

    @property
    def noun(self) -> str:
        return input_noun(len(self.input_size))

    @property
    def plane_size(self) -> tuple[int, int]:
        """The height and width of the picture on which peaks are dotted."""
        *others, width = self.input_size
        return (others[-1] if others else max(1, width // 2)), width

    def dots(self, group: Group) -> list[tuple[float, float]]:
        """Each peak's row and column there. Signals get a row each, and volumes lose their depth."""
        step = self.plane_size[0] / len(group.members)
        places = (
            (step * (number + 0.5) - 0.5, *member.position)
            for number, member in enumerate(group.members)
        )
        return [(place[-2], place[-1]) for place in places]

    @property
    def shortcuts(self) -> list[tuple[int, int]]:
        """Each likely one's class and group, as indices. The most relied on is first."""
        found = {
            (label, number): group.reliance
            for label, each in enumerate(self.classes)
            for number, group in enumerate(each.groups)
            if group.shortcut
        }
        return sorted(found, key=lambda place: -found[place])
