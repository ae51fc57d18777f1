"""What the robustness test finds, ready to be drawn."""

from dataclasses import dataclass, field

from torch import Tensor

from capsx.stats.intervals import Estimate


@dataclass(frozen=True)
class CorruptedFigures:
    """The model's figures under one corruption at one strength."""

    corruption: str  #: `noise`, `blur`, `contrast` or `rotation`
    strength: float
    accuracy: Estimate
    balanced_accuracy: Estimate
    accuracy_change: Estimate  #: from the same images unaltered, with a paired interval
    changed: Estimate  #: the share of predictions that differ from the unaltered images'


@dataclass(frozen=True)
class Robustness:
    """Accuracy on a sample of the images, unaltered and under each corruption."""

    images: int  #: in the sample
    of_images: int  #: in the data set
    accuracy: Estimate
    balanced_accuracy: Estimate
    chance: float  #: the balanced accuracy of guessing
    top_k: int
    corrupted: list[CorruptedFigures]
    #: (1 + len(corrupted), C, H, W): one image unaltered, and then in each version.
    pictures: Tensor = field(repr=False, compare=False)

    def by_corruption(self) -> dict[str, list[CorruptedFigures]]:
        """Each corruption's figures, the mildest first."""
        grouped: dict[str, list[CorruptedFigures]] = {}
        for figures in self.corrupted:
            grouped.setdefault(figures.corruption, []).append(figures)
        return grouped
