"""The result of `capsx.explain`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from io import BytesIO
from typing import TYPE_CHECKING

from torch import Tensor

from capsx.core.explainer import Explainer

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False, eq=False)
class Explanation:
    """Heatmaps for a batch of images, on the device that the images came from."""

    maps: Tensor  #: (B, H, W) in [0, 1]
    raw: Tensor  #: (B, H, W), signed, before ReLU and scaling
    targets: Tensor  #: (B,), the explained classes
    scores: Tensor  #: (B,), the model's score for each target
    degenerate: Tensor  #: (B,) bool: the map is constant and says nothing
    images: Tensor  #: (B, C, H, W), as the model saw them
    method: str
    classes: Sequence[str]
    explainer: Explainer
    seed: int
    panels: dict[str, Tensor] = field(default_factory=dict)  #: (B, C, H, W) each
    extras: dict[str, Tensor] = field(default_factory=dict)  #: the explainer's own, (B, ...) each
    details: dict[str, str | bool | float] = field(default_factory=dict)  #: how it made the maps

    def plot(self, limit: int = 16) -> "Figure":
        """The first `limit` images, each beside its heatmap and panels."""
        from capsx.report.heatmaps import method_columns, rows_figure, target_titles

        titles = target_titles(self.classes, self.targets, self.scores)
        columns = method_columns(self.method, self.raw, self.explainer.signed, self.panels)
        return rows_figure(self.images, titles, columns, range(min(limit, len(self.maps))))

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.plot().savefig(buffer, format="png")
        return buffer.getvalue()

    def __repr__(self) -> str:
        return f"Explanation({self.method!r}, maps of shape {tuple(self.maps.shape)})"
