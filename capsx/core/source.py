"""Where an explained image came from."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from capsx.core.preprocessing import Preprocessing


@dataclass(frozen=True)
class Source:
    """What is not known is None. Originals are read again when drawn, since they may be large."""

    file: str | None = None
    index: int | None = None  #: in its data set's split
    label: str | None = None  #: the true class
    read: Callable[[], Tensor] | None = None  #: the original, (C, H, W)
    read_mask: Callable[[], Tensor | None] | None = None  #: the original's true mask, (H, W)
    preprocessing: Preprocessing | None = None  #: what made the input from the original
    inverted: bool = False  #: dark and light were swapped after that

    def prepared_mask(self) -> Tensor | None:
        """The true mask, cropped and resized as the image was."""
        mask = self.read_mask() if self.read_mask else None
        if mask is None or self.preprocessing is None:
            return None
        coverage = self.preprocessing.reframe(mask[None].float())[0]
        # Relative to the peak, so that a small mask survives shrinking.
        return (coverage >= coverage.max() / 2) & (coverage > 0)
