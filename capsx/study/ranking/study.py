"""The study of one data set by the lengths of its class capsules."""

from typing import TYPE_CHECKING

from capsx.api.fold_models import FoldModels
from capsx.core import Architecture, Dataset
from capsx.data.tensors import class_index
from capsx.study.ranking.examples import examples
from capsx.study.ranking.measuring import can_decode, measure
from capsx.study.ranking.morph import Morph
from capsx.study.ranking.ranked_images import RankedImages

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Study(RankedImages):
    """What `capsx.rank` returns. The arrays have an entry per ranked image, in `data`'s order.

    Where an image may have several labels, it is ranked in each of its classes. Then `length`,
    `rank`, `rival` and `rival_length` are (N, J), as `labels` is, with NaN, 0 or -1 for no value.

    Attributes:
        data: the ranked images. Their `source_indices` are those of the whole split.
        lengths: (N, J), of every class capsule.
        labels: the labelled classes.
        length: of the labelled class's capsule.
        rank: within the class, 1 for the longest.
        rival: the strongest class that the image is known not to have.
        rival_length: of that class's capsule.
        ssim: of the image and its decoding; NaN without a decoder.
        probabilities: (N, J), the lengths after isotonic calibration, if that was asked for.
        morph: the frames, lengths and jumps of a morph, if one was asked for.
        folds: each image's fold, from 1, if it was scored out of fold. `model` is then the first's.
        duplicates: the pictures that occur more than once, if they were searched for.
        seen_images: how many of the given images the model has seen; None if it cannot tell.
        include_seen: whether those were to be ranked too. If not, they were set apart.
        seen_note: that, in a sentence; None if it has seen none.

    A method that takes a class takes its name or its index, and raises `CapsxError` if there is
    no such class.

    Example:
        >>> import capsx
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> study = Study(model, capsx.dataset("digits", limit=30))
        >>> study.rank[study.ranking("3")].tolist()
        [1, 2, 3]
        >>> next(study.rows([study.typical("3")]))["label"]
        '3'
    """

    def __init__(
        self, model: Architecture, data: Dataset, scorers: FoldModels | None = None
    ) -> None:
        self.model, self.scorers = model, scorers or FoldModels.single(model, len(data))
        decodes = can_decode(model)
        lengths, ssim = measure(self.scorers, data, decodes)
        folds = scorers.of_image + 1 if scorers else None
        super().__init__(data, lengths, ssim, decodes, folds, self.scorers.task_on(data))
        self.morph: Morph | None = None
        self.seen_images: int | None = None
        self.include_seen = False
        self.seen_note: str | None = None

    def __repr__(self) -> str:
        summary = self.accuracy_summary
        seen = (
            f", {self.seen_images:,} of them seen" if self.include_seen and self.seen_images else ""
        )
        return (
            f"Study({len(self.labels):,} images of {self.data.name}{seen}, "
            f"accuracy {self.accuracy:.1%}, balanced {summary.balanced_accuracy:.1%}, "
            f"majority {summary.majority_share:.1%})"
        )

    @property
    def lacks(self) -> str | None:
        """What a model with no decoder goes without."""
        if self.decodes:
            return None
        if self.model.num_axes != 2:
            has_decoder = "decoder" in self.model.capabilities
            return "The decoder is not used: only images are decoded here." if has_decoder else None
        return (
            "There are no decodings, SSIM, correlations or dimension sweep: "
            f"{self.model.why_not('decoder')}. Rankings, calibration and runners-up do not need one."
        )

    def plot(self, label: int | str | None = None) -> "Figure":
        """One class from most to least typical, with decodings: the paper's Figure 7.

        By default it is the first class that has images. A class with none raises `CapsxError`.
        """
        from capsx.study.ranking.pictures import COLUMNS, class_figure

        label = (
            int(self.counts.nonzero()[0][0]) if label is None else class_index(label, self.classes)
        )
        self.typical(label)  # refuses a class with no images
        shown = examples(self.scorers, self, self.entries.sampled(label, COLUMNS))
        return class_figure(self, label, shown)
