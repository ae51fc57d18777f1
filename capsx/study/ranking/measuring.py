"""One streaming pass over a data set, which keeps only numbers."""

from functools import partial

import numpy as np
import torch
from skimage.metrics import structural_similarity
from torch import Tensor

from capsx.api.passes import BATCH_SIZE
from capsx.api.plugin_calls import checked_scores
from capsx.core import Architecture, Dataset
from capsx.runtime.devices import BatchLimit
from capsx.runtime.modes import evaluating
from capsx.runtime.pass_size import pass_size
from capsx.runtime.progress import progress_bar


def can_decode(model: Architecture) -> bool:
    return {"class-capsules", "decoder"} <= model.capabilities


def similarity(image: np.ndarray, decoding: np.ndarray) -> float:
    """The mean SSIM of two (C, H, W) images, in scikit-image's window of 7 if that fits."""
    shorter_side = min(image.shape[1:])
    window = min(7, shorter_side if shorter_side % 2 else shorter_side - 1)  # it must be odd
    return float(
        structural_similarity(image, decoding, data_range=1.0, channel_axis=0, win_size=window)
    )


def measure(model: Architecture, data: Dataset, decode: bool) -> tuple[np.ndarray, np.ndarray]:
    """Every class's length, (N, J), and each image's SSIM with its decoding, (N,) or NaN."""
    lengths = np.empty((len(data), model.num_classes), np.float32)
    ssim, done = np.full(len(data), np.nan), 0
    limit = BatchLimit(pass_size(model, BATCH_SIZE))
    with evaluating(model) as ready, torch.no_grad(), progress_bar("Ranking", len(data)) as update:
        for images, labels in data.batches(BATCH_SIZE):
            work = partial(_measure_rows, ready, images, labels, decode)
            for scores, similarities in limit.over(len(images), work):
                part = slice(done, done + len(scores))
                lengths[part], ssim[part] = scores, similarities
                done = part.stop
            update(done)
    return lengths, ssim


def _measure_rows(
    model: Architecture, images: Tensor, labels: Tensor, decode: bool, rows: slice
) -> tuple[np.ndarray, list[float]]:
    images, labels = images[rows], labels[rows]
    trace = model.trace(images.to(model.device))
    scores = checked_scores(trace.scores, model, len(images)).cpu().numpy()
    if not decode or trace.capsules is None:
        return scores, [np.nan] * len(images)
    decodings = model.decode(trace.capsules, labels.to(model.device)).cpu()
    return scores, list(map(similarity, images.cpu().numpy(), decodings.numpy()))
