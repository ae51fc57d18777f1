"""The ranking study's numbers as text: its summary, and the rows of each CSV file."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from capsx.stats.task_figures import FIGURES
from capsx.study.ranking.entries import AMBIGUOUS_LENGTHS, CLOSE_CALL
from capsx.study.ranking.examples import OFFSETS, CloseUp
from capsx.study.ranking.morph import Morph
from capsx.study.ranking.ranked_images import RankedImages

Rows = Iterator[dict[str, Any]]


def summary(study: RankedImages) -> list[str]:
    """A labelled figure on each line."""
    return [line for line, _ in explained_summary(study)]


def explained_summary(study: RankedImages) -> list[tuple[str, str]]:
    """Each line of the summary, with what its term means if the line does not say."""
    lines = [(f"Images: {len(study.labels):,}", "")]
    if study.folds is not None:
        folds = f"Folds (each image is scored out of its own): {len(study.fold_summaries)}"
        lines.append((folds, "parts of the data, each scored by a model trained on the others"))
    lines += _accuracy_lines(study)
    if not np.isnan(study.correlation):
        meaning = "SSIM is how alike an image and the decoder's drawing of it are"
        lines.append((f"Correlation of length with SSIM: {study.correlation:.2f}", meaning))
    lines += _calibration_lines(study)
    return lines + [(line, "") for line in _counts(study)]


def _accuracy_lines(study: RankedImages) -> list[tuple[str, str]]:
    top_k, found = study.data.top_k, study.accuracy_summary
    name = "Accuracy" if top_k == 1 else f"Top-{top_k} accuracy"
    longest = "the longest capsule" if top_k == 1 else f"among the {top_k} longest capsules"
    lines = [
        (f"{name}: {study.accuracy:.2%}", f"how often the label is {longest}"),
        (
            f"Balanced accuracy: {found.balanced_accuracy:.2%}",
            "the mean of the classes' accuracies",
        ),
        (
            f"Majority's share: {found.majority_share:.2%}",
            "the accuracy of always answering the largest class",
        ),
    ]
    if found.definition:  # which stands in for the usual meanings
        lines = [*((line, "") for line, _ in lines), (found.definition, "")]
    return lines + [
        (f"{FIGURES[key].heading}: {FIGURES[key].describe(estimate)}", "")
        for key, estimate in found.figures.items()
    ]


def _calibration_lines(study: RankedImages) -> list[tuple[str, str]]:
    lines = [
        (
            f"Expected calibration error: {study.calibration.ece:.3f}",
            "how far a length that decides is from the chance that its class is right; 0 is best",
        ),
        (
            f"Calibration error over all capsules: {study.calibration.ece_one_against_rest:.3f}",
            "the same with the short capsules too, as the calibration chart plots it",
        ),
    ]
    if study.calibrated:
        fitted = f"Expected calibration error after isotonic fit: {study.calibrated.ece:.3f}"
        meaning = "of those lengths, after a rising curve fitted to other images corrects it"
        lines.append((fitted, meaning))
    return lines


def disputed_words(study: RankedImages) -> str:
    """What makes a label a likely error."""
    if study.entries.threshold is None:
        return "a rival capsule is longer"
    return "a labelled class is under its threshold, or an absent one reaches it"


def _counts(study: RankedImages) -> list[str]:
    close_calls, both_in_range = study.close_calls
    low, high = AMBIGUOUS_LENGTHS
    pair = "own and rival lengths" if study.entries.threshold is None else "length and threshold"
    both = "lengths" if study.entries.threshold is None else "values"
    return [
        f"Likely label errors ({disputed_words(study)}): {len(study.suspect_entries):,}",
        *_doubts_of_the_suspects(study),
        f"Ambiguous images (own and rival lengths both at least {low}): {len(study.ambiguous):,}",
        f"Close calls ({pair} within {CLOSE_CALL}): {close_calls:,}",
        f"Close calls with both {both} from {low} to {high}: {both_in_range:,}",
        *(study.duplicates.lines() if study.duplicates else []),
    ]


def _doubts_of_the_suspects(study: RankedImages) -> list[str]:
    lines = []
    if unjudged := len(study.entries.images_of(np.flatnonzero(study.unjudged_entries))):
        lines.append(f"Images not judged (the model never predicts their class): {unjudged:,}")
    labelled = study.suspect_entries[study.entries.is_labelled[study.suspect_entries]]
    suspected = np.bincount(study.entries.label[labelled], minlength=len(study.classes))
    names = [study.classes[label][:60] for label in np.flatnonzero(2 * suspected > study.counts)]
    if names:
        listed = ", ".join(names[:10]) + (" and more" if len(names) > 10 else "")
        lines.append(f"Classes that are mostly suspects (doubt the model first): {listed}")
    return lines


def runners_up(study: RankedImages) -> Rows:
    for label, rival in np.argwhere(study.runners_up):
        count = study.runners_up[label, rival]
        yield {"label": study.classes[label], "rival": study.classes[rival], "count": count}


def lengths_and_ssim(study: RankedImages) -> Rows:
    for row in study.entry_rows(np.flatnonzero(study.entries.is_labelled)):
        yield {"index": row["index"], "length": row["length"], "ssim": row["ssim"]}


def correlations(study: RankedImages) -> Rows:
    for name, count in zip(study.classes, study.counts, strict=True):
        yield {"label": name, "images": count, "pearson_r": study.correlations[name]}
    yield {"label": "(all)", "images": len(study.entries.ranked), "pearson_r": study.correlation}


def calibration(study: RankedImages) -> Rows:
    for name, curve in (("length", study.calibration), ("isotonic", study.calibrated)):
        if curve is None:
            continue
        for place, count in enumerate(curve.counts):
            yield {
                "curve": name,
                "predicted": curve.predicted[place],
                "observed": curve.observed[place],
                "capsules": count,
                "ece": curve.ece,
                "ece_one_against_rest": curve.ece_one_against_rest,
            }


def capsules(close: CloseUp, classes: Sequence[str]) -> Rows:
    for label, capsule in enumerate(close.capsules.tolist()):
        values = {f"d{dimension}": value for dimension, value in enumerate(capsule)}
        yield {"class": classes[label], "labelled": label == close.label, **values}


def sweep(close: CloseUp) -> Rows:
    for dimension, changes in enumerate(close.changes().tolist()):
        for offset, change in zip(OFFSETS, changes, strict=True):
            yield {"dimension": dimension, "offset": offset, "mean_pixel_change": change}


def morph(found: Morph, classes: Sequence[str]) -> Rows:
    for frame in range(len(found.frames)):
        for side, label in enumerate(found.classes):
            length, jump = float(found.lengths[frame, side]), bool(found.jumps[frame, side])
            yield {"frame": frame + 1, "class": classes[label], "length": length, "jump": jump}
