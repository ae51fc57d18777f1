"""Each class's mean terms in frequency, their strongest bands, and what removing those costs."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from capsx.core import (
    NOT_IN_JSON,
    AnalysisRun,
    Architecture,
    Attribution,
    Batch,
    Frequency,
    ImageBatch,
    NotApplicable,
)
from capsx.plugins.analyses.altered_images import finite
from capsx.plugins.analyses.image_classes import labelled_classes, stream_classes
from capsx.toolkit import explainer_named, margins_when_shifted, vote_sum_of

MOST_BANDS, OTHER_PLACES = 3, 3
#: A band reaches as far as the smoothed terms stay above this share of its peak.
_BAND_EDGE = 0.25
#: A band with less of the class's positive terms than this is not named.
LEAST_SHARE = 0.1
#: Bands are sought in terms that are smoothed by the whole range of frequencies over this.
_SIGMAS_IN_THE_RANGE = 128


@dataclass(frozen=True)
class Band:
    """Frequencies are in the result's `unit`."""

    low: float
    high: float
    peak: float
    share: float  #: of the class's positive terms


@dataclass(frozen=True)
class ClassFrequencies:
    name: str
    sampled: int
    recognised: int  #: those of the sample that the model gives this class; only they are used
    bands: list[Band] = field(default_factory=list)
    bias_share: float | None = None  #: of the summed scores; None unless the terms are exact
    #: The shares that are still recognised with the bands removed, and with them moved elsewhere.
    without_bands: float | None = None
    without_others: float | None = None
    terms: list[float] = field(default_factory=list)  #: the mean in each bin
    amplitudes: list[float] = field(default_factory=list, metadata=NOT_IN_JSON)


@dataclass(frozen=True)
class Frequencies:
    classes: list[ClassFrequencies]
    unit: str
    bins: list[float]  #: each one's frequency
    method: str
    signals: int
    of_signals: int
    labelled: bool


def measure_frequencies(run: AnalysisRun, signals: int) -> Frequencies:
    model, predicted = run.models[0], run.task.predicted_classes(run.scores).numpy()
    present = labelled_classes(run.data) if run.data.labelled else predicted
    sample = run.sample(signals)
    rate = model.preprocessing.sample_rate or run.data.preprocessing.sample_rate
    places, labels = np.nonzero((predicted & present)[sample])
    used = sample[places]
    if not len(used):
        raise NotApplicable("the model recognises none of the signals")
    bins = Frequency().frequencies(model.input_shape[1]).numpy() * (rate or 1)
    method, found = _explained(run, used, labels)

    classes, shapes = [], torch.zeros(len(run.data.classes), len(bins), dtype=torch.bool)
    for label, name in enumerate(run.data.classes):
        rows = labels == label
        each = ClassFrequencies(name, int(present[sample, label].sum()), int(rows.sum()))
        if rows.any():
            terms, amplitudes = (found[key][rows].mean(axis=0) for key in ("terms", "amplitudes"))
            bias_share = None
            if "bias_share" in found:
                scores = run.scores.numpy()[used[rows], label]
                bias_share = float(np.average(found["bias_share"][rows], weights=scores))
            bands = strongest_bands(terms, bins)
            for band in bands:
                shapes[label] |= torch.from_numpy((bins >= band.low) & (bins <= band.high))
            means = {"terms": terms.tolist(), "amplitudes": amplitudes.tolist()}
            each = replace(each, bands=bands, bias_share=bias_share, **means)
        classes.append(each)

    kept = _still_recognised(run, used, labels, shapes)
    for label, each in enumerate(classes):
        if each.bands:
            own = kept[labels == label]
            without, others = float(own[:, 0].mean()), float(own[:, 1:].mean())
            classes[label] = replace(each, without_bands=without, without_others=others)
    unit, labelled = Frequency.unit(rate), run.data.labelled
    return Frequencies(classes, unit, bins.tolist(), method, len(sample), len(run.data), labelled)


def strongest_bands(terms: np.ndarray, bins: np.ndarray) -> list[Band]:
    """The stretches of bins round the peaks of a class's terms that hold most of them."""
    smooth = gaussian_filter1d(terms, len(terms) / _SIGMAS_IN_THE_RANGE)
    positive, bands = terms.clip(min=0), []
    while smooth.max() > 0:
        top = int(smooth.argmax())
        outside = np.flatnonzero(smooth < _BAND_EDGE * smooth[top])
        start = outside[outside < top].max(initial=-1) + 1
        stop = outside[outside > top].min(initial=len(terms))
        share = float(positive[start:stop].sum() / positive.sum())
        peak = start + terms[start:stop].argmax()
        if share >= LEAST_SHARE:
            bands.append(Band(float(bins[start]), float(bins[stop - 1]), float(bins[peak]), share))
        smooth[start:stop] = -np.inf
    return sorted(bands, key=lambda band: -band.share)[:MOST_BANDS]


def _batch(run: AnalysisRun, model: Architecture, given: ImageBatch, targets: Tensor) -> Batch:
    scores = run.scores[given.indices].to(model.device)
    return Batch(
        images=given.images,
        targets=targets,
        scores=scores,
        baseline=model.baseline.reshape(1, -1, 1).to(given.images, copy=True),
        seed=run.seed,
        batch_size=given.batch_size,
    )


def _explained(
    run: AnalysisRun, used: np.ndarray, labels: np.ndarray
) -> tuple[str, dict[str, np.ndarray]]:
    vote_sums = [vote_sum_of(model) for model in run.models]
    method = "vote-map:domain=frequency"
    if not all(each.held for each in vote_sums):  # as `auto` chooses for such a model
        method = "vote-map:against=others,domain=frequency,steps=16"
    explainer = explainer_named(method)

    def explain(model: Architecture, given: ImageBatch, targets: Tensor) -> dict[str, Tensor]:
        batch = _batch(run, model, given, targets)
        batch.trace = explainer.first_pass(model, batch.images.requires_grad_())
        made = explainer.attribute(model, batch)
        assert isinstance(made, Attribution)
        extras = made.extras if all(each.exact for each in vote_sums) else {}
        amplitudes = Frequency.amplitudes(batch.images.detach())
        return {"terms": finite(made.raw.detach()), "amplitudes": amplitudes, **extras}

    found = stream_classes(run, explain, used, labels, gradients=True)
    return method, {name: values.double().numpy() for name, values in found.items()}


def _still_recognised(
    run: AnalysisRun, used: np.ndarray, labels: np.ndarray, shapes: Tensor
) -> np.ndarray:
    """For each signal, with its class's (J, bins) shape removed in place, and at other places."""

    def leads(model: Architecture, given: ImageBatch, targets: Tensor) -> dict[str, Tensor]:
        batch = _batch(run, model, given, targets)
        own = shapes.to(model.device)[batch.targets]
        found = margins_when_shifted(model, batch, own, OTHER_PLACES, domain=Frequency())
        return {"leads": finite(found)}

    return stream_classes(run, leads, used, labels)["leads"].numpy() > 0
