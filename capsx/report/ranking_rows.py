"""The ranking study's numbers as text: its summary, and the rows of each CSV file."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from capsx.study.ranked_images import AMBIGUOUS_LENGTHS, CLOSE_CALL, RankedImages
from capsx.study.values import OFFSETS, CloseUp, Morph

Rows = Iterator[dict[str, Any]]


def summary(study: RankedImages) -> list[str]:
    """A labelled figure on each line."""
    close_calls, both_in_range = study.close_calls
    low, high = AMBIGUOUS_LENGTHS
    top_k = study.data.top_k
    accuracy = "Accuracy" if top_k == 1 else f"Top-{top_k} accuracy"
    lines = [f"Images: {len(study.labels):,}"]
    if study.folds is not None:
        lines.append(f"Folds (each image is scored out of its own): {len(study.fold_summaries)}")
    lines += [
        f"{accuracy}: {study.accuracy:.2%}",
        f"Balanced accuracy: {study.accuracy_summary.balanced_accuracy:.2%}",
        f"Majority's share: {study.accuracy_summary.majority_share:.2%}",
    ]
    if not np.isnan(study.correlation):
        lines.append(f"Correlation of length with SSIM: {study.correlation:.2f}")
    lines.append(f"Expected calibration error: {study.calibration.ece:.3f}")
    if study.calibrated:
        lines.append(f"Expected calibration error after isotonic fit: {study.calibrated.ece:.3f}")
    return [
        *lines,
        f"Likely label errors (a rival capsule is longer): {len(study.suspects):,}",
        *_doubts_of_the_suspects(study),
        f"Ambiguous images (own and rival lengths both at least {low}): {len(study.ambiguous):,}",
        f"Close calls (own and rival lengths within {CLOSE_CALL}): {close_calls:,}",
        f"Close calls with both lengths from {low} to {high}: {both_in_range:,}",
        *(study.duplicates.lines() if study.duplicates else []),
    ]


def _doubts_of_the_suspects(study: RankedImages) -> list[str]:
    lines = []
    if unjudged := int(study.unjudged.sum()):
        lines.append(f"Images not judged (the model never predicts their class): {unjudged:,}")
    suspected = np.bincount(study.labels[study.suspects], minlength=len(study.classes))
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
    for row in study.rows():
        yield {"index": row["index"], "length": row["length"], "ssim": row["ssim"]}


def correlations(study: RankedImages) -> Rows:
    for name, count in zip(study.classes, study.counts, strict=True):
        yield {"label": name, "images": count, "pearson_r": study.correlations[name]}
    yield {"label": "(all)", "images": len(study.labels), "pearson_r": study.correlation}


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
