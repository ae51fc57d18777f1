"""What excites each type of capsule, ready to be drawn."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass(frozen=True)
class ExcitingImage:
    index: int  #: in the whole split
    path: str | None
    label: int
    excitation: float  #: the activation of the type's most active capsule on this image


@dataclass(frozen=True)
class CapsuleType:
    number: int  #: from 0, as `type-map` counts
    mean: float  #: of its excitation over the images
    deviation: float
    strongest: list[ExcitingImage]  #: the most exciting first

    @property
    def is_constant(self) -> bool:
        """Whether every image excites it alike, up to rounding."""
        return self.deviation <= 1e-5 * self.mean


@dataclass(frozen=True)
class TypePictures:
    images: Tensor  #: (N, C, H, W), the type's `strongest`
    maps: Tensor | None  #: (N, H, W); None on a grid of one cell


@dataclass(frozen=True)
class CapsuleTypes:
    """The types of a model's first capsule layer, with the images that excite each most."""

    #: Why the model has no types to show, in which case the other fields are empty.
    not_applicable: str | None = None
    layer: str | None = None
    grid: tuple[int, int, int] | None = None  #: types, rows and columns
    #: True if each type is one channel of an ordinary network, and no capsule.
    are_channels: bool = False
    align: str | None = None  #: the option with which `type-map` made the maps
    fold: int | None = None  #: whose model was used, on the images that it held out
    images: int = 0
    classes: list[str] = field(default_factory=list)
    #: The chance that as many images as are listed for a type, drawn at random, share a label.
    chance_of_one_label: float = 0.0
    types: list[CapsuleType] = field(default_factory=list)
    #: By number, for the types that are drawn: those whose excitation varies most.
    pictures: dict[int, TypePictures] = field(default_factory=dict, repr=False, compare=False)
