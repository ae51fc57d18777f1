"""For each class, the images at the ends of its capsule's dimensions, and the decoder's sweeps."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from capsx.core import NOT_IN_JSON, AnalysisRun, Architecture, CapsxError, ImageBatch, NotApplicable
from capsx.plugins.analyses.dimensions.ends import IMAGES_PER_END, Poses, at_equal_confidence
from capsx.plugins.analyses.image_classes import labelled_classes, stream_classes
from capsx.toolkit import pick_scores, reduced

#: The fit to the length and the score would leave nothing of fewer.
FEWEST_UNITS = 4
DEFAULT_CLASSES, DEFAULT_ROWS, MOST_DIMENSIONS = 10, 48, 64
SWEEP_STEPS = 2 * IMAGES_PER_END
_LONGEST_PICTURE = 80  # pixels, which keeps the page small


@dataclass(frozen=True)
class EndImage:
    index: int  #: in the whole split
    path: str | None
    value: float  #: of the dimension, at the class's mean length and score
    score: float  #: for its class


@dataclass(frozen=True)
class Dimension:
    number: int  #: from 0
    deviation: float  #: of its values at equal confidence
    confidence_share: float  #: of its raw variance, which the length and the score account for
    low: list[EndImage]  #: the lowest first
    high: list[EndImage]  #: the highest first
    #: The first and the last value that a decoder is given. Real capsules reach both.
    sweep: tuple[float, float]


@dataclass(frozen=True)
class DimensionPictures:
    dimension: Dimension
    low: Tensor  #: (N, C, H, W), in the order of the dimension's `low`
    high: Tensor
    decoded: Tensor | None  #: (steps, C, H, W), from low to high; None without a decoder


@dataclass(frozen=True)
class ClassDimensions:
    label: int
    name: str
    images: int
    units: int  #: the independent ones among them
    confidence_share: float  #: of the capsule's variance, which its length and score account for
    #: The share of the rest that lies along one direction; None if nothing is left.
    main_share: float | None
    typical: int  #: the index of the image whose capsule is nearest the mean, which is swept
    varying: int  #: how many dimensions vary at equal confidence
    dimensions: list[Dimension]  #: those, from the one that varies most, up to 64
    pictures: list[DimensionPictures] = field(repr=False, compare=False, metadata=NOT_IN_JSON)


@dataclass(frozen=True)
class Dimensions:
    """What the dimensions of each class's capsule encode."""

    size: int | None  #: the dimensions of a class capsule; None if no class has enough images
    fold: int | None  #: whose model was used, on the images that it held out
    classes: list[ClassDimensions]
    too_small: list[str]  #: the classes that have too few independent units
    not_chosen: list[str]
    no_sweep: str | None  #: why there is none
    class_names: list[str] = field(repr=False, metadata=NOT_IN_JSON)


def measure_dimensions(
    run: AnalysisRun, labels: Sequence[int] | None, drawn: int | None
) -> Dimensions:
    """Each fold has its own axes, so only the first is used, on the images that it held out.

    `labels` are the classes to show, and `drawn` is how many dimensions of each get pictures.
    """
    fold, names = int(run.folds.min()), list(run.data.classes)
    model, ids = run.models[fold], run.group_ids
    present = labelled_classes(run.data) & (run.folds == fold)[:, None]
    wanted = range(len(names)) if labels is None else labels
    units = {label: len(np.unique(ids[present[:, label]])) for label in wanted}
    chosen = [label for label in wanted if units[label] >= FEWEST_UNITS]
    if labels is None:
        chosen = sorted(sorted(chosen, key=lambda label: -units[label])[:DEFAULT_CLASSES])
    too_small = [label for label in wanted if units[label] < FEWEST_UNITS]

    classes, size = [], None
    if chosen:
        searched, own = np.nonzero(present & np.isin(np.arange(len(names)), chosen))
        found = stream_classes(run, _own_capsules, searched, own)
        capsules, scores = found["capsules"].double().numpy(), found["scores"].double().numpy()
        size, drawn = capsules.shape[1], drawn or max(1, DEFAULT_ROWS // len(chosen))
        for label in chosen:
            rows = own == label
            members = _Members(run, label, searched[rows], capsules[rows], scores[rows])
            classes.append(members.measure(ids[searched[rows]], drawn))
    mentioned = {*chosen, *too_small}
    return Dimensions(
        size=size,
        fold=fold + 1 if len(run.models) > 1 else None,
        classes=classes,
        too_small=[names[label] for label in too_small],
        not_chosen=[name for label, name in enumerate(names) if label not in mentioned],
        no_sweep=None if "decoder" in model.capabilities else model.why_not("decoder"),
        class_names=names,
    )


def _own_capsules(model: Architecture, batch: ImageBatch, labels: Tensor) -> dict[str, Tensor]:
    """The capsule and the score of one labelled class of each image."""
    trace = model.trace(batch.images)
    if trace.capsules is None:
        raise NotApplicable("it needs class capsules, and this model's trace has none")
    if trace.capsules.shape[2] == 1:
        raise NotApplicable("its class capsules have one dimension, and so only a length")
    capsules = trace.capsules[torch.arange(len(labels), device=model.device), labels].float().cpu()
    scores = pick_scores(trace.scores, labels).float().cpu()
    if not (capsules.isfinite().all() and scores.isfinite().all()):
        raise CapsxError("The model's class capsules hold NaN or infinite values.")
    return {"capsules": capsules, "scores": scores}


@dataclass(frozen=True)
class _Members:
    """The images of one class."""

    run: AnalysisRun
    label: int
    places: np.ndarray  #: (N,), in the run's data
    capsules: np.ndarray  #: (N, D)
    scores: np.ndarray  #: (N,)
    #: By row. Outlying images are at the ends of many dimensions, and are read once.
    _pictures: dict[int, Tensor] = field(default_factory=dict)

    def measure(self, units: np.ndarray, drawn: int) -> ClassDimensions:
        poses = at_equal_confidence(self.capsules, self.scores, units)
        typical = int(np.linalg.norm(self.capsules - poses.mean, axis=1).argmin())
        varying = poses.varying()
        dimensions: list[Dimension] = []
        pictures: list[DimensionPictures] = []
        for number in varying[:MOST_DIMENSIONS]:
            low, high = poses.ends(number)
            dimensions.append(self._dimension(poses, number, low, high))
            if len(pictures) < drawn:
                decoded = self._decoded(typical, dimensions[-1])
                pictures.append(
                    DimensionPictures(dimensions[-1], self._read(low), self._read(high), decoded)
                )
        return ClassDimensions(
            label=self.label,
            name=self.run.data.classes[self.label],
            images=len(units),
            units=len(np.unique(units)),
            confidence_share=poses.confidence_share(slice(None)),
            main_share=poses.main_share() if varying else None,
            typical=self._index(typical),
            varying=len(varying),
            dimensions=dimensions,
            pictures=pictures,
        )

    def _dimension(self, poses: Poses, number: int, low: list[int], high: list[int]) -> Dimension:
        values, raw = poses.values[:, number], self.capsules[:, number]

        def named(row: int) -> EndImage:
            path = self.run.data.path(int(self.places[row]))
            return EndImage(self._index(row), path, float(values[row]), float(self.scores[row]))

        return Dimension(
            number=number,
            deviation=float(poses.deviations[number]),
            confidence_share=poses.confidence_share([number]),
            low=list(map(named, low)),
            high=list(map(named, high)),
            sweep=(float(max(values.min(), raw.min())), float(min(values.max(), raw.max()))),
        )

    def _index(self, row: int) -> int:
        return int(self.run.data.source_indices[int(self.places[row])])

    def _read(self, rows: list[int]) -> Tensor:
        if unread := [row for row in rows if row not in self._pictures]:
            images, _ = self.run.data.batch(self.places[unread].tolist())
            self._pictures.update(zip(unread, _small(images), strict=True))
        return torch.stack([self._pictures[row] for row in rows])

    def _decoded(self, row: int, dimension: Dimension) -> Tensor | None:
        """That image's capsule with one dimension swept, as in Sabour et al. (2017), Figure 4."""
        place = int(self.places[row])
        if "decoder" not in self.run.models[self.run.folds[place]].capabilities:
            return None
        capsules = torch.zeros(SWEEP_STEPS, len(self.run.data.classes), self.capsules.shape[1])
        capsules[:, self.label] = torch.from_numpy(self.capsules[row])
        capsules[:, self.label, dimension.number] = torch.linspace(*dimension.sweep, SWEEP_STEPS)

        def decode(model: Architecture, batch: ImageBatch) -> Tensor:
            decoded = [
                model.decode(part, torch.full((len(part),), self.label, device=model.device))
                for part in capsules.to(model.device).split(batch.batch_size)
            ]
            return _small(torch.cat(decoded).float().cpu())[None]

        return self.run.stream(decode, [place])[0]


def _small(images: Tensor) -> Tensor:
    return torch.stack([reduced(image, _LONGEST_PICTURE) for image in images])
