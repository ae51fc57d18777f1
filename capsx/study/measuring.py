"""One streaming pass over a data set, which keeps only numbers."""

import numpy as np
import torch
from skimage.metrics import structural_similarity

from capsx.api.plugin_calls import BATCH_SIZE, checked_scores
from capsx.core import Architecture, Dataset
from capsx.runtime.modes import evaluating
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
    with evaluating(model) as ready, torch.no_grad(), progress_bar("Ranking", len(data)) as update:
        for images, labels in data.batches(BATCH_SIZE):
            part = slice(done, done + len(images))
            trace = ready.trace(images.to(ready.device))
            lengths[part] = checked_scores(trace.scores, ready, len(images)).cpu().numpy()
            if decode and trace.capsules is not None:
                decodings = ready.decode(trace.capsules, labels.to(ready.device)).cpu()
                ssim[part] = list(map(similarity, images.numpy(), decodings.numpy()))
            done += len(images)
            update(done)
    return lengths, ssim
