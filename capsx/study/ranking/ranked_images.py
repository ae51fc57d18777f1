"""Everything that follows from a data set's capsule lengths, with no need of the model."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import stats

from capsx.core import CapsxError, Dataset
from capsx.data.splits.duplicate_report import DuplicateReport
from capsx.data.splits.splitter import grouped
from capsx.data.tensors import class_index
from capsx.stats.accuracy import AccuracySummary
from capsx.stats.calibration import Calibration, calibration_of

#: The ranking paper finds ambiguous images where two lengths lie in this range.
AMBIGUOUS_LENGTHS = (0.3, 0.8)
#: Two lengths closer than this make a close call.
CLOSE_CALL = 0.1


class RankedImages:
    """The numbers of a `Study`, whose docstring describes them."""

    def __init__(
        self,
        data: Dataset,
        lengths: np.ndarray,
        ssim: np.ndarray,
        decodes: bool,
        folds: np.ndarray | None = None,
    ) -> None:
        self.data, self.classes = data, list(data.classes)
        self.lengths, self.ssim, self.decodes = lengths, ssim, decodes
        self.labels = data.labels.numpy()
        self.predictions = self.lengths.argmax(axis=1)
        self.probabilities: np.ndarray | None = None
        self.folds = folds
        self.duplicates: DuplicateReport | None = None

        every, others = np.arange(len(data)), self.lengths.copy()
        others[every, self.labels] = -np.inf
        self.rival = others.argmax(axis=1)
        self.length, self.rival_length = self.lengths[every, self.labels], others[every, self.rival]
        self.counts = np.bincount(self.labels, minlength=len(self.classes))
        self._order = np.lexsort((-self.length, self.labels))
        self._starts = self.counts.cumsum() - self.counts
        self.rank = self._order.argsort() - self._starts[self.labels] + 1

    @property
    def accuracy(self) -> float:
        """The share of images whose label is among the data set's `top_k` longest capsules."""
        return self.accuracy_summary.accuracy

    @cached_property
    def accuracy_summary(self) -> AccuracySummary:
        """Accuracy, balanced accuracy, the majority's share, and the classes never predicted."""
        return self._summary_of(slice(None))

    @cached_property
    def fold_summaries(self) -> list[AccuracySummary]:
        """The same for each fold. With one model, all images are one fold."""
        return list(map(self._summary_of, self._fold_members))

    def _summary_of(self, rows: np.ndarray | slice) -> AccuracySummary:
        lengths, labels = torch.tensor(self.lengths[rows]), torch.tensor(self.labels[rows])
        top_k, group_ids = self.data.top_k, self.group_ids[rows]
        return AccuracySummary.of_scores(lengths, labels, self.classes, top_k, group_ids)

    @cached_property
    def group_ids(self) -> np.ndarray:
        """(N,), a number that images share if a group or a picture ties them together."""
        return grouped(self.data).group_ids

    @cached_property
    def _fold_members(self) -> list[np.ndarray]:
        folds = np.ones(len(self.labels)) if self.folds is None else self.folds
        return [np.flatnonzero(folds == fold) for fold in np.unique(folds)]

    @cached_property
    def unjudged(self) -> np.ndarray:
        """(N,) bool: the image's model never predicts its class, so cannot judge its label."""
        names, unjudged = np.array(self.classes)[self.labels], np.zeros(len(self.labels), bool)
        for own, summary in zip(self._fold_members, self.fold_summaries, strict=True):
            unjudged[own] = np.isin(names[own], np.array(summary.never_predicted, str))
        return unjudged

    def ranking(self, label: int | str) -> np.ndarray:
        """The indices of one class's images, from most to least typical."""
        index = class_index(label, self.classes)
        return self._order[self._starts[index] :][: self.counts[index]]

    def sampled(self, label: int | str, count: int) -> np.ndarray:
        """Up to `count` of a class's images, at even steps of length, longest first."""
        ranked = self.ranking(label)
        if len(ranked) <= count:
            return ranked
        lengths, taken = self.length[ranked], np.zeros(len(ranked), bool)
        for wanted in np.linspace(lengths[-1], lengths[0], count):
            distances = np.where(taken, np.inf, np.abs(lengths - wanted))
            taken[distances.argmin()] = True
        return ranked[taken]

    def rows(self, indices: Iterable[int] | None = None) -> Iterator[dict[str, Any]]:
        """The rows of ranking.csv, for all images or for some."""
        source_indices = self.data.source_indices
        for index in range(len(self.labels)) if indices is None else indices:
            row = {
                "index": int(source_indices[index]),
                "label": self.classes[self.labels[index]],
                "length": float(self.length[index]),
                "rank": int(self.rank[index]),
                "rival": self.classes[self.rival[index]],
                "rival_length": float(self.rival_length[index]),
                "ssim": float(self.ssim[index]),
                "path": self.data.path(index),
            }
            if self.folds is not None:
                row["fold"] = int(self.folds[index])
            if self.probabilities is not None:
                row["probability"] = float(self.probabilities[index, self.labels[index]])
            yield row

    @cached_property
    def suspects(self) -> np.ndarray:
        """Likely label errors: images whose rival is the longer, by the widest gap first.

        The `unjudged` are left out.
        """
        gaps = np.where(self.unjudged, 0, self.rival_length - self.length)
        return np.argsort(-gaps, kind="stable")[: (gaps > 0).sum()]

    @cached_property
    def ambiguous(self) -> np.ndarray:
        """Images whose own and rival capsules are both at least 0.3 long, the longest first."""
        shorter = np.minimum(self.length, self.rival_length)
        return np.argsort(-shorter, kind="stable")[: (shorter >= AMBIGUOUS_LENGTHS[0]).sum()]

    @property
    def close_calls(self) -> tuple[int, int]:
        """How many images are close calls, and how many of those have both lengths in 0.3 to 0.8."""
        pairs = np.stack([self.length, self.rival_length])
        close = np.abs(pairs[0] - pairs[1]) < CLOSE_CALL
        within = ((pairs >= AMBIGUOUS_LENGTHS[0]) & (pairs <= AMBIGUOUS_LENGTHS[1])).all(axis=0)
        return int(close.sum()), int((close & within).sum())

    @cached_property
    def runners_up(self) -> np.ndarray:
        """(J, J): how often the column's class is the rival of an image labelled as the row's."""
        counts = np.zeros((len(self.classes),) * 2, np.int32)
        np.add.at(counts, (self.labels, self.rival), 1)
        return counts

    def with_rival(self, label: int, rival: int) -> np.ndarray:
        """The images of one cell of `runners_up`, the longest rival first."""
        members = self.ranking(label)
        members = members[self.rival[members] == rival]
        return members[np.argsort(-self.rival_length[members], kind="stable")]

    @cached_property
    def correlations(self) -> dict[str, float]:
        """Pearson's r of length and SSIM for each class; NaN where it is not defined."""
        return {name: self._pearson(self.ranking(i)) for i, name in enumerate(self.classes)}

    @property
    def correlation(self) -> float:
        """The same over all images."""
        return self._pearson(self._order)

    def _pearson(self, indices: np.ndarray) -> float:
        length, ssim = self.length[indices].astype(float), self.ssim[indices]
        defined = len(indices) > 2 and np.ptp(length) > 0 and np.ptp(ssim) > 0
        return float(stats.pearsonr(length, ssim).statistic) if defined else np.nan

    @cached_property
    def calibration(self) -> Calibration:
        """How well the lengths serve as probabilities."""
        return calibration_of(self.lengths, self.labels, self.predictions)

    @cached_property
    def calibrated(self) -> Calibration | None:
        """The calibration of `probabilities`."""
        if self.probabilities is None:
            return None
        return calibration_of(self.probabilities, self.labels, self.predictions)

    def typical(self, label: int | str) -> int:
        """The index of a class's longest image."""
        ranked = self.ranking(label)
        if len(ranked) == 0:
            name = self.classes[class_index(label, self.classes)]
            raise CapsxError(f"{self.data.name} has no image of the class {name!r}.")
        return int(ranked[0])
