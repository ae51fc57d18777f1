"""Whether a map's top pixels matter more than the same shape does elsewhere."""

from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Metric, MetricBatch
from capsx.toolkit import in_range, shift_test


class ShiftTest(Metric):
    """The mean margin with the map's top 5% hidden at moved places, less that with it in place.

    The margin is the target's score less its strongest rival's, or with several labels less its
    threshold. The hole has the same shape each
    time, so what its outline does to the model largely cancels, and noise gets 0 on average.
    `explain(..., check=True)` takes its p-values from the same margins.

    Args:
        shifts: the number of moved places, at most 39.
    """

    summary = (
        "How much more the class's lead falls when the map's top 5% of pixels are hidden than "
        "when the same shape is hidden elsewhere, so that a random map gets 0."
    )
    higher_is_better = True
    spatial_axes = ANY_AXES

    def __init__(self, shifts: int = 19) -> None:
        self.shifts = in_range("shifts", shifts, 1, 39)

    def measure(self, model: Architecture, batch: MetricBatch) -> Tensor:
        return shift_test(model, batch, batch.raw, self.shifts).values
