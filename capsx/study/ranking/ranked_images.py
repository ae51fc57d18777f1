"""Everything that follows from a data set's capsule lengths, with no need of the model."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import stats

from capsx.core import CapsxError, Dataset, Task
from capsx.data.splits.duplicate_report import DuplicateReport
from capsx.data.splits.splitter import grouped
from capsx.data.tensors import class_index
from capsx.stats.accuracy import AccuracySummary
from capsx.stats.calibration import Calibration, calibration_of
from capsx.study.ranking.entries import NO_RIVAL, Entries


class RankedImages:
    """The numbers of a `Study`, whose docstring describes them."""

    def __init__(
        self,
        data: Dataset,
        lengths: np.ndarray,
        ssim: np.ndarray,
        decodes: bool,
        folds: np.ndarray | None = None,
        task: Task | None = None,
    ) -> None:
        self.data, self.classes = data, list(data.classes)
        self.lengths, self.ssim, self.decodes = lengths, ssim, decodes
        self.labels = data.labels.numpy()
        self.task = task or data.task
        self.predictions = self.task.decide(torch.tensor(lengths)).numpy()
        self.probabilities: np.ndarray | None = None
        self.folds = folds
        self.duplicates: DuplicateReport | None = None

        self.entries = entries = Entries(self.task, lengths, data.labels)
        self.counts = entries.counts
        self.length = entries.like_labels(entries.length, np.nan)
        self.rank = entries.like_labels(entries.rank, 0)
        self.rival = entries.like_labels(entries.rival, NO_RIVAL)
        self.rival_length = entries.like_labels(entries.rival_length, np.nan)

    @property
    def accuracy(self) -> float:
        """The share of images whose known labels are all predicted, within the data's `top_k`."""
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
        task = self.task.of_images(rows)
        return AccuracySummary.of_scores(lengths, labels, self.classes, top_k, group_ids, task=task)

    @cached_property
    def group_ids(self) -> np.ndarray:
        """(N,), a number that images share if a group or a picture ties them together."""
        return grouped(self.data).group_ids

    @cached_property
    def _fold_members(self) -> list[np.ndarray]:
        folds = np.ones(len(self.labels)) if self.folds is None else self.folds
        return [np.flatnonzero(folds == fold) for fold in np.unique(folds)]

    @cached_property
    def unjudged_entries(self) -> np.ndarray:
        """Whether each entry's model never predicts its class, so cannot judge its label."""
        names, unjudged = (
            np.array(self.classes)[self.entries.label],
            np.zeros(len(self.entries), bool),
        )
        for members, summary in zip(self._fold_members, self.fold_summaries, strict=True):
            own = np.isin(self.entries.image, members)
            unjudged[own] = np.isin(names[own], np.array(summary.never_predicted, str))
        return unjudged

    @property
    def unjudged(self) -> np.ndarray:
        """Bool, shaped as `labels`: the image's model never predicts that class, so cannot judge."""
        return self.entries.like_labels(self.unjudged_entries, False)

    def ranking(self, label: int | str) -> np.ndarray:
        """The indices of one class's images, from most to least typical."""
        return self.entries.image[self.entries.ranking(class_index(label, self.classes))]

    def sampled(self, label: int | str, count: int) -> np.ndarray:
        """Up to `count` of a class's images, at even steps of length, longest first."""
        return self.entries.image[self.entries.sampled(class_index(label, self.classes), count)]

    def rows(self, indices: Iterable[int] | None = None) -> Iterator[dict[str, Any]]:
        """The rows of ranking.csv, for all images or for some. An image has one for each label."""
        if indices is None:
            return self.entry_rows(range(len(self.entries)))
        images = range(len(self.labels))
        return self.entry_rows(
            entry for index in indices for entry in self.entries.of_image(images[index])
        )

    def entry_rows(self, chosen: Iterable[int]) -> Iterator[dict[str, Any]]:
        """The rows of some of the `entries`."""
        entries, source_indices = self.entries, self.data.source_indices
        for entry in chosen:
            index, label, rival = (
                int(entries.image[entry]),
                entries.label[entry],
                entries.rival[entry],
            )
            is_labelled = entries.is_labelled[entry]
            row = {
                "index": int(source_indices[index]),
                "label": self.classes[label] if is_labelled else f"not {self.classes[label]}",
                "length": float(entries.length[entry]),
                "rank": int(entries.rank[entry]) if is_labelled else None,
                "rival": None if rival == NO_RIVAL else self.classes[rival],
                "rival_length": float(entries.rival_length[entry]),
                "ssim": float(self.ssim[index]),
                "path": self.data.path(index),
            }
            if entries.threshold is not None:
                row["threshold"] = float(entries.threshold[entry])
            if self.folds is not None:
                row["fold"] = int(self.folds[index])
            if self.probabilities is not None:
                row["probability"] = float(self.probabilities[index, label])
            yield row

    @cached_property
    def suspect_entries(self) -> np.ndarray:
        """The `entries` that the model disputes, by the widest margin first."""
        is_suspect = self.entries.is_disputed & ~self.unjudged_entries
        gaps = np.where(is_suspect, np.abs(self.entries.margin), 0)
        return np.argsort(-gaps, kind="stable")[: (gaps > 0).sum()]

    @property
    def suspects(self) -> np.ndarray:
        """Likely label errors: images with a label that the model disputes, the widest gap first.

        With one label, those whose rival is the longer. The `unjudged` are left out.
        """
        return self.entries.images_of(self.suspect_entries)

    @property
    def ambiguous(self) -> np.ndarray:
        """Images whose own and rival capsules are both at least 0.3 long, the longest first."""
        return self.entries.images_of(self.entries.ambiguous)

    @property
    def close_calls(self) -> tuple[int, int]:
        """How many labels are close calls, and how many of those have both values in 0.3 to 0.8."""
        return self.entries.close_calls

    @property
    def runners_up(self) -> np.ndarray:
        """(J, J): how often the column's class is the rival of an image labelled as the row's."""
        return self.entries.runners_up

    def with_rival(self, label: int, rival: int) -> np.ndarray:
        """The images of one cell of `runners_up`, the longest rival first."""
        return self.entries.image[self.entries.with_rival(label, rival)]

    @cached_property
    def correlations(self) -> dict[str, float]:
        """Pearson's r of length and SSIM for each class; NaN where it is not defined."""
        return {name: self._pearson(self.entries.ranking(i)) for i, name in enumerate(self.classes)}

    @property
    def correlation(self) -> float:
        """The same over all images."""
        return self._pearson(self.entries.ranked)

    def _pearson(self, chosen: np.ndarray) -> float:
        length, ssim = (
            self.entries.length[chosen].astype(float),
            self.ssim[self.entries.image[chosen]],
        )
        defined = len(chosen) > 2 and np.ptp(length) > 0 and np.ptp(ssim) > 0
        return float(stats.pearsonr(length, ssim).statistic) if defined else np.nan

    @cached_property
    def calibration(self) -> Calibration:
        """How well the lengths serve as probabilities."""
        return calibration_of(self.lengths, self.labels, self._claimed)

    @cached_property
    def calibrated(self) -> Calibration | None:
        """The calibration of `probabilities`."""
        if self.probabilities is None:
            return None
        return calibration_of(self.probabilities, self.labels, self._claimed)

    @property
    def _claimed(self) -> np.ndarray:
        """The capsules that the calibration error counts, which are the same as in `inspect`."""
        return self.task.read_scores(self.lengths).claimed

    def typical(self, label: int | str) -> int:
        """The index of a class's longest image."""
        ranked = self.ranking(label)
        if len(ranked) == 0:
            name = self.classes[class_index(label, self.classes)]
            raise CapsxError(f"{self.data.name} has no image of the class {name!r}.")
        return int(ranked[0])
