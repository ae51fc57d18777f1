"""The result of `capsx.explain`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from capsx.core.explainer import Explainer
from capsx.core.source import Source, of_classes, true_masks

if TYPE_CHECKING:
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure


@dataclass(repr=False, eq=False)
class Explanation:
    """Heatmaps for a batch of images, signals or volumes, on the device that they came from."""

    #: (B, *S) in [0, 1]. In a signal's other domains, (B, bins) or (B, bins, frames).
    maps: Tensor
    raw: Tensor  #: of the same shape, signed, before ReLU and scaling
    targets: Tensor  #: (B,), the explained classes
    scores: Tensor  #: (B,), the model's score for each target
    degenerate: Tensor  #: (B,) bool: the map is constant and says nothing
    images: Tensor  #: (B, C, *S), as the model saw them
    method: str
    classes: Sequence[str]
    explainer: Explainer
    seed: int
    panels: dict[str, Tensor] = field(default_factory=dict)  #: (B, C, *S) each
    extras: dict[str, Tensor] = field(default_factory=dict)  #: the explainer's own, (B, ...) each
    details: dict[str, str | bool | float] = field(default_factory=dict)  #: how it made the maps
    sources: Sequence[Source] = ()  #: where each image came from
    unfinished: bool = False  #: the model's training had not finished
    #: Finds `seen` from the images and their groups, when it is first asked for.
    mark_seen: Callable[[Tensor, Sequence[str] | None], Tensor | None] | None = None
    #: For each image whose map would have been blank, the method that `auto` used in its place.
    stand_ins: dict[int, str] = field(default_factory=dict)
    p_values: Tensor | None = None  #: (B,), of the shift test; None without `check=True`
    passed: Tensor | None = None  #: (B,) bool: the p-value is at most 0.05; None likewise
    #: For a set of folds, whose score each map explains: "out of fold (fold 2)" or "mean of 5 folds".
    scored_by: Sequence[str] | None = None
    #: (B,) on the CPU, the fold that held each image out, from 1; None unless explained out of fold.
    folds: Tensor | None = None
    sample_rate: float | None = None  #: of signals, in hertz, if the model or the data know it
    #: (B,), the score that each target must reach to be predicted; None where classes compete.
    thresholds: Tensor | None = None
    #: (B,) bool: no class's score reaches its threshold in this image. With one label it never is.
    none_predicted: Tensor | None = None
    _image_indices: Tensor | None = None
    _per_class: "Explanation | None" = None

    def __post_init__(self) -> None:
        rates = {getattr(each.preprocessing, "sample_rate", None) for each in self.sources}
        if self.sample_rate is None and len(rates) == 1:
            self.sample_rate = rates.pop()

    @property
    def per_class(self) -> "Explanation":
        """A row for each image and predicted class, in the order of images and then of classes.

        An image with no predicted class keeps the map of the one nearest to its threshold. With
        one label for each image, or with a named target, the rows are this result's own.
        """
        return self._per_class or self

    @property
    def image_indices(self) -> Tensor:
        """(B,) on the CPU, the place of each row's image among those that were explained."""
        if self._image_indices is None:
            return torch.arange(len(self.maps), device="cpu")
        return self._image_indices

    @property
    def times(self) -> Tensor | None:
        """For signals, the time of each cell along the maps' last axis; None if they have none.

        It is in seconds, or in samples if there is no `sample_rate`.
        """
        if self.images.ndim != 3:
            return None
        samples = self.explainer.map_domain.times(self.images.shape[2])
        return None if samples is None else samples / (self.sample_rate or 1)

    @property
    def frequencies(self) -> Tensor | None:
        """For signals, the frequency of each of the maps' bins; None if they have no bins.

        It is in hertz, or in cycles per sample if there is no `sample_rate`.
        """
        cycles = self.explainer.map_domain.frequencies(self.images.shape[2])
        return None if cycles is None else cycles * (self.sample_rate or 1)

    @cached_property
    def seen(self) -> Tensor | None:
        """(B,) bool: the model was trained on the image or its group. None if it cannot tell."""
        groups = [source.group for source in self.sources if source.group is not None]
        flags = self.mark_seen(self.images, groups or None) if self.mark_seen else None
        return None if flags is None else flags.to(self.maps.device)

    @property
    def files(self) -> list[str | None]:
        """Each image's file; None for one that came from no file."""
        return [source.file for source in self.sources] or [None] * len(self.maps)

    @cached_property
    def masks(self) -> Tensor | None:
        """(B, *S) true masks of the targets, at the inputs' size; None unless every row has one."""
        masks = true_masks(of_classes(self.sources, self.targets))
        return None if masks is None else masks.to(self.maps.device)

    def plot(
        self,
        limit: int = 16,
        *,
        masks: Any = None,
        cmap: "str | Colormap | None" = None,
        alpha: float | None = None,
        size: float | None = None,
    ) -> "Figure":
        """The first `limit` images at their files' own size, each beside its heatmap and panels.

        A signal or its spectrum has its relevance beneath, and a volume is cut in three slices
        through its map's peak. A map that was checked has its verdict under it. The maps of an
        image's several predicted classes are side by side.

        Args:
            limit: the most images to draw.
            masks: true masks to outline: a folder, or for each image a path, a Pillow image, or an
                array at the size of the file or of the map. By default those that came with the
                images; False for none.
            cmap: a Matplotlib colour map; by default `turbo`, or `bwr` for signed maps.
            alpha: the maps' opacity, from 0 to 1.
            size: each picture's width in inches.
        """
        from capsx.api.figures import explanation_files

        return explanation_files.plot(self, limit, masks, cmap=cmap, alpha=alpha, size=size)

    def save(
        self,
        out: str | os.PathLike[str],
        *,
        format: str = "png",
        masks: Any = None,
        cmap: "str | Colormap | None" = None,
        alpha: float | None = None,
        size: float | None = None,
    ) -> Path:
        """Write what `capsx explain` does: a figure for each image, an overview and maps.npz.

        The map of a scan is also saved as NIfTI, on the scan's own grid.
        `out` is a folder, which is returned. `format` is png, pdf or svg. The rest is as in `plot`.
        """
        from capsx.api.figures import explanation_files

        return explanation_files.save(self, out, format, masks, cmap=cmap, alpha=alpha, size=size)

    def _repr_png_(self) -> bytes:
        figure: Any = self.plot()
        return figure._repr_png_()

    def __repr__(self) -> str:
        return f"Explanation({self.method!r}, maps of shape {tuple(self.maps.shape)})"
