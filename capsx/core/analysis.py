"""The Analysis interface, and the run that an analysis is handed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from capsx.core.architecture import Architecture
from capsx.core.batch import ImageBatch
from capsx.core.dataset import Dataset
from capsx.core.hookspecs import Section
from capsx.core.tasks.task import Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: `field(metadata=NOT_IN_JSON)` keeps a field of a result, such as a picture, out of inspect.json.
NOT_IN_JSON = {"in_json": False}


@dataclass(frozen=True)
class Headline:
    """A finding for the top of the page. `text` is plain, and is escaped for you."""

    text: str
    #: The `id` of the element in the analysis's section that it links to; by default the section.
    anchor: str | None = None


class AnalysisRun(ABC):
    """One model, or the models of folds, on one data set."""

    #: The images, with the models' preprocessing and class numbers.
    data: Dataset
    seed: int
    #: The model of each fold, or the one model. Run them through `stream`.
    models: Sequence[Architecture]
    #: (N,), each image's index in `models`.
    folds: np.ndarray
    #: Turns the (N, J) `scores` into predictions, each image's as the model of its fold does. For
    #: some of the images use `task.of_images(indices)`, and inside `stream` the model's own task.
    task: Task
    #: (N,), each image's index in the data that the user gave, before seen images were set apart.
    given_indices: np.ndarray
    #: The results of the analyses that ran before this one in `inspect`, by name.
    earlier: Mapping[str, Any] = {}

    @property
    @abstractmethod
    def scores(self) -> Tensor:
        """(N, J) on the CPU, each image's from the model of its fold. All analyses share one pass."""

    @property
    @abstractmethod
    def group_ids(self) -> np.ndarray:
        """(N,), each image's independent unit: one patient's images, or copies, share a number.

        Give them to every interval, which is too narrow without them.
        """

    @abstractmethod
    def sample(self, count: int) -> np.ndarray:
        """The indices of at most `count` images in order: seeded, with the classes in proportion."""

    @abstractmethod
    def stream(
        self,
        work: Callable[[Architecture, ImageBatch], Any],
        indices: Sequence[int] | np.ndarray | None = None,
        *,
        collect: Callable[[Any], None] | None = None,
        gradients: bool = False,
        batch_size: int | None = None,
    ) -> Any:
        """Call `work(model, batch)` on each batch, with the model of its fold in eval mode.

        Args:
            work: returns a tensor with a row for each image, or a dict of such tensors. It is
                called again on fewer images if memory runs out, so it must not add to a total.
            indices: the images to go through; by default all.
            collect: takes each result of `work`, which may then be anything, to keep totals.
            gradients: whether autograd is on.
            batch_size: the most images in a batch, if the work needs fewer than the run's own.

        Returns:
            The results on the CPU, joined in the order of `indices`; None with `collect`.
        """


class Analysis(ABC):
    """A section of `capsx.inspect`. Options are the constructor's keyword arguments."""

    #: Capabilities that the model must have, such as "decoder"; "masks" for true masks.
    requires: frozenset[str] | set[str] = frozenset()
    #: The numbers of spatial axes that it takes: 1 for signals, 2 for images, 3 for volumes.
    spatial_axes: frozenset[int] | set[int] = frozenset({2})
    #: Set it to False if it can do without: it then runs where `run.data.labelled` is False too.
    needs_labels = True
    #: Set it to True if it reads labels and scores only through `run.task`. If not, it is left out
    #: where an image may have several labels.
    takes_several_labels = False
    #: Raise this whenever its results change, so that a benchmark redoes its stored work.
    revision = 1

    def check(self, run: AnalysisRun) -> None:  # noqa: B027 (optional)
        """Raise `CapsxError` if the options do not suit `run.data`. No model has run yet."""

    @abstractmethod
    def measure(self, run: AnalysisRun) -> Any:
        """Return a dataclass. Only this runs a model, and it may raise `NotApplicable`."""

    @abstractmethod
    def section(self, result: Any) -> Section:
        """Its part of the page."""

    def figures(self, result: Any) -> Mapping[str, "Figure"]:
        """Matplotlib figures by name. The page shows them under the section."""
        return {}

    def headlines(self, result: Any) -> Sequence[Headline]:
        """The few findings that no reader should miss. The page and the command open with them."""
        return []

    def printed_lines(self, result: Any) -> Sequence[str]:
        """What the command prints."""
        return []

    def columns(self, result: Any) -> Mapping[str, float | None]:
        """Numbers by name, for a benchmark's models.csv."""
        return {}
