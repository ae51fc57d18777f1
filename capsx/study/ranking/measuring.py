"""The numbers that a ranking keeps of each image."""

import numpy as np
import torch
from skimage.metrics import structural_similarity
from torch import Tensor

from capsx.api.fold_models import FoldModels
from capsx.api.passes import stream
from capsx.api.plugin_calls import checked_scores
from capsx.core import Architecture, Dataset, ImageBatch


def can_decode(model: Architecture) -> bool:
    """Only images are decoded, since SSIM and the sweep's figure are for images."""
    return model.num_axes == 2 and {"class-capsules", "decoder"} <= model.capabilities


def similarity(image: np.ndarray, decoding: np.ndarray) -> float:
    """The mean SSIM of two (C, H, W) images, in scikit-image's window of 7 if that fits."""
    shorter_side = min(image.shape[1:])
    window = min(7, shorter_side if shorter_side % 2 else shorter_side - 1)  # it must be odd
    return float(
        structural_similarity(image, decoding, data_range=1.0, channel_axis=0, win_size=window)
    )


def measure(
    models: Architecture | FoldModels, data: Dataset, decode: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Every class's length, (N, J), and each image's SSIM with its decoding, (N,) or NaN."""

    def measure_batch(model: Architecture, batch: ImageBatch) -> dict[str, Tensor]:
        trace, count = model.trace(batch.images), len(batch.images)
        lengths = checked_scores(trace.scores, model, count).float()
        ssim = [np.nan] * count
        if decode and trace.capsules is not None:
            decoded = model.decode(trace.capsules, data.labels[batch.indices].to(model.device))
            ssim = list(map(similarity, batch.images.cpu().numpy(), decoded.cpu().numpy()))
        return {"lengths": lengths, "ssim": torch.from_numpy(np.array(ssim))}

    found = stream(models, data, measure_batch, title="Ranking")
    return found["lengths"].numpy(), found["ssim"].numpy()
