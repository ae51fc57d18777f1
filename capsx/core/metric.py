"""The Metric interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from capsx.core.architecture import Architecture
from capsx.core.batch import MetricBatch


@dataclass
class Measurement:
    """A value per image, with the curve that it sums up."""

    values: Tensor  #: (B,)
    curves: Tensor | None = None  #: (B, points)


class Metric(ABC):
    """Judges heatmaps. Options are the constructor's keyword arguments."""

    #: None for a descriptive figure.
    higher_is_better: bool | None = None
    #: Capabilities of the model; "masks" for true masks; "explainer" for `batch.explain`.
    requires: frozenset[str] | set[str] = frozenset()
    #: Labels for the horizontal and vertical axes of its curves.
    curve_axes = ("step", "value")

    @abstractmethod
    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor | Measurement:
        """Return (B,). The model is in eval mode and gives the protocol's scores; no gradients."""
