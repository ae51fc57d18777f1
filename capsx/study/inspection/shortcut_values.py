"""What the shortcut test finds, ready to be drawn."""

from dataclasses import dataclass, field

from torch import Tensor

from capsx.stats.intervals import Estimate
from capsx.study.inspection.regions import Region


@dataclass(frozen=True)
class Effect:
    """What one alteration does to the predictions."""

    changes: int  #: how many differ from the unaltered images'
    changed: Estimate  #: their share
    accuracy: Estimate
    gained: list[int]  #: for each class, the predictions that changed to it
    lost: list[int]  #: for each class, the predictions that changed from it


@dataclass(frozen=True)
class ShortcutExample:
    index: int  #: in the whole split
    label: int
    predicted: list[int]  #: unaltered, under the test and under the control


@dataclass(frozen=True)
class Shortcut:
    """The effect of adding a stamp or of hiding a region, beside that of a control."""

    kind: str  #: `stamp` or `region`
    region: Region | None  #: what was hidden, or where the stamp was put; None for anywhere
    #: The height and width of the stamp or the region, in pixels of the model's input.
    seen_size: tuple[float, float]
    images: int  #: in the sample
    of_images: int  #: in the data set
    classes: list[str]
    predicted: list[int]  #: for each class, its predictions among the unaltered images
    accuracy: Estimate  #: of the unaltered images
    test: Effect
    control: Effect
    #: The share that the test changes, less the control's, with a paired interval.
    excess: Estimate
    #: The class that gains most beyond the control; None if none gains more than under it.
    towards: int | None
    #: `excess`, of changes to that class. Its interval allows for the choice among the classes.
    excess_towards: Estimate | None
    #: Whether either interval lies above zero.
    matters: bool
    examples: list[ShortcutExample]
    #: (examples, 3, C, H, W): unaltered, under the test and under the control.
    pictures: Tensor = field(repr=False, compare=False)
