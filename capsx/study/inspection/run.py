"""Running one analysis, for `inspect` and for a benchmark."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from capsx.api.fold_models import FoldModels
from capsx.api.passes import BATCH_SIZE, class_scores, stream
from capsx.api.plugin_calls import unmet_need
from capsx.core import Analysis, AnalysisRun, Architecture, Dataset, ImageBatch
from capsx.core.axes import unfit_axes
from capsx.core.errors import NotApplicable, PluginError
from capsx.core.origins import origin
from capsx.data.splits.sampling import strata, stratified_order
from capsx.data.splits.splitter import grouped


class StreamingRun(AnalysisRun):
    """`data` must already suit the models."""

    def __init__(
        self,
        models: FoldModels,
        data: Dataset,
        seed: int,
        batch_size: int = BATCH_SIZE,
        given_indices: np.ndarray | None = None,
    ) -> None:
        self.data, self.seed, self.models, self.folds = data, seed, models.models, models.of_image
        self.given_indices = np.arange(len(data)) if given_indices is None else given_indices
        self.task = models.task_on(data)
        self._fold_models, self._batch_size = models, batch_size
        self._scores: Tensor | None = None
        self._group_ids: np.ndarray | None = None
        self._title = ""

    def require_data_for(self, analysis: Analysis) -> None:
        if reason := unfit_axes(analysis.spatial_axes, self.models[0].num_axes):
            raise NotApplicable(reason)
        if analysis.needs_labels and not self.data.labelled:
            raise NotApplicable("it needs labels, and these images have none")
        if not analysis.takes_several_labels:
            self.task.require_one_label(
                "an image may have several labels here, and it does not say that it takes those "
                "(takes_several_labels = True)"
            )

    def measure(self, name: str, analysis: Analysis) -> Any:
        """The analysis's result. Raises `NotApplicable` with the reason if it has none."""
        self.require_data_for(analysis)
        has_masks = "masks" in analysis.requires and any(
            self.data.mask(index) is not None for index in range(len(self.data))
        )
        if reason := unmet_need(analysis, self.models[0], {"masks"} if has_masks else set()):
            raise NotApplicable(reason)
        self._title = f"Measuring {name}"
        result = analysis.measure(self)
        if not dataclasses.is_dataclass(result) or isinstance(result, type):
            raise PluginError(
                f"The {origin(type(analysis))} returned a {type(result).__name__}, not a dataclass."
            )
        return result

    @property
    def scores(self) -> Tensor:
        if self._scores is None:
            self._scores = class_scores(
                self._fold_models, self.data, title="Predicting", batch_size=self._batch_size
            )
        return self._scores.clone()  # one analysis cannot spoil another's

    @property
    def group_ids(self) -> np.ndarray:
        if self._group_ids is None:
            self._group_ids = grouped(self.data).group_ids
        return self._group_ids.copy()

    def sample(self, count: int) -> np.ndarray:
        return stratified_order(strata(self.data), self.seed)[:count].sort().values.numpy()

    def stream(
        self,
        work: Callable[[Architecture, ImageBatch], Any],
        indices: Sequence[int] | np.ndarray | None = None,
        *,
        collect: Callable[[Any], None] | None = None,
        gradients: bool = False,
        batch_size: int | None = None,
    ) -> Any:
        return stream(
            self._fold_models,
            self.data,
            work,
            indices,
            collect=collect,
            title=self._title,
            batch_size=min(self._batch_size, batch_size or self._batch_size),
            seed=self.seed,
            gradients=gradients,
        )
