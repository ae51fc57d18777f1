"""What is ranked: each image under each of its classes."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from capsx.core import Task

#: The ranking paper finds ambiguous images where two lengths lie in this range.
AMBIGUOUS_LENGTHS = (0.3, 0.8)
#: A length closer than this to the one that it must beat makes a close call.
CLOSE_CALL = 0.1
#: In place of the rival of an image that is not known to lack any other class.
NO_RIVAL = -1


class Entries:
    """An entry for each labelled class of each image, and for each other label that is disputed.

    With one label for each image, entry i is image i. The methods give indices of entries.
    """

    def __init__(self, task: Task, lengths: np.ndarray, labels: Tensor) -> None:
        scores, class_count = torch.tensor(lengths), lengths.shape[1]
        present = task.present(labels, class_count).numpy()
        disputed = task.disputed(scores, labels).numpy()
        self.image, self.label = pairs = np.nonzero(present | disputed)
        #: False where the model finds a class that the labels deny. Such an entry has no rank.
        self.is_labelled, self.is_disputed = present[pairs], disputed[pairs]
        self.length, self.margin = lengths[pairs], task.class_margins(scores).numpy()[pairs]
        thresholds = task.class_thresholds(scores)
        self.threshold = None if thresholds is None else thresholds.numpy()[pairs]

        is_absent = task.absent(labels, class_count).numpy()
        every, others = np.arange(len(self)), np.where(is_absent, lengths, -np.inf)[self.image]
        others[every, self.label] = -np.inf
        has_rival = others.max(axis=1) > -np.inf
        self.rival = np.where(has_rival, others.argmax(axis=1), NO_RIVAL)
        self.rival_length = np.where(has_rival, others[every, self.rival], np.nan)

        self.counts = present.sum(axis=0)
        order = np.lexsort((-self.length, self.label))
        #: The labelled entries, class by class, from most to least typical.
        self.ranked = order[self.is_labelled[order]]
        self._starts = self.counts.cumsum() - self.counts
        self.rank = np.zeros(len(self), np.int64)
        places = np.arange(len(self.ranked))
        self.rank[self.ranked] = places - self._starts[self.label[self.ranked]] + 1

        numbers = torch.full(scores.shape, -1, dtype=torch.int32, device="cpu")
        numbers.numpy()[pairs] = every
        self._at_labels = task.at_labels(numbers, labels).numpy()

    def __len__(self) -> int:
        return len(self.image)

    def like_labels(self, values: np.ndarray, missing: float) -> np.ndarray:
        """A value for each entry, in the shape of the labels, with `missing` where there is none."""
        return np.append(values, np.array(missing, values.dtype))[self._at_labels]

    def of_image(self, image: int) -> range:
        return range(*np.searchsorted(self.image, [image, image + 1]))

    def images_of(self, entries: np.ndarray) -> np.ndarray:
        """In the same order, each at its first entry."""
        images = self.image[entries]
        return images[np.sort(np.unique(images, return_index=True)[1])]

    def ranking(self, label: int) -> np.ndarray:
        return self.ranked[self._starts[label] :][: self.counts[label]]

    def sampled(self, label: int, count: int) -> np.ndarray:
        """Up to `count` of a class's, at even steps of length, longest first."""
        ranked = self.ranking(label)
        if len(ranked) <= count:
            return ranked
        lengths, taken = self.length[ranked], np.zeros(len(ranked), bool)
        for wanted in np.linspace(lengths[-1], lengths[0], count):
            distances = np.where(taken, np.inf, np.abs(lengths - wanted))
            taken[distances.argmin()] = True
        return ranked[taken]

    @cached_property
    def _contested(self) -> np.ndarray:
        return self.is_labelled & (self.rival != NO_RIVAL)

    @cached_property
    def ambiguous(self) -> np.ndarray:
        shorter = np.where(self._contested, np.minimum(self.length, self.rival_length), -np.inf)
        return np.argsort(-shorter, kind="stable")[: (shorter >= AMBIGUOUS_LENGTHS[0]).sum()]

    @property
    def close_calls(self) -> tuple[int, int]:
        to_beat = self.rival_length if self.threshold is None else self.threshold
        pairs = np.stack([self.length, to_beat])
        close = self.is_labelled & (np.abs(self.margin) < CLOSE_CALL)
        within = ((pairs >= AMBIGUOUS_LENGTHS[0]) & (pairs <= AMBIGUOUS_LENGTHS[1])).all(axis=0)
        return int(close.sum()), int((close & within).sum())

    @cached_property
    def runners_up(self) -> np.ndarray:
        counts = np.zeros((len(self.counts),) * 2, np.int32)
        np.add.at(counts, (self.label[self._contested], self.rival[self._contested]), 1)
        return counts

    def with_rival(self, label: int, rival: int) -> np.ndarray:
        members = self.ranking(label)
        members = members[self.rival[members] == rival]
        return members[np.argsort(-self.rival_length[members], kind="stable")]
