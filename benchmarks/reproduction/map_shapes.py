"""What the stored maps look like: how rough they are, and where their mass lies."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

import capsx
from capsx.core.heatmaps import heatmap, is_constant
from capsx.runner.results import Results
from capsx.runner.results.cells import estimate_columns
from capsx.stats.means import estimate
from capsx.toolkit.maps import blur

BORDER = 4


def roughness(maps: Tensor) -> Tensor:
    """The mean step between neighbouring pixels, in units of the map's own deviation.

    Without that unit, a map that is nearly all zero would pass for smooth.
    """
    steps = sum(maps.diff(dim=axis).abs().mean(dim=(1, 2)) for axis in (1, 2)) / 2
    return steps / maps.std(dim=(1, 2))


def share_inside(maps: Tensor, region: Tensor) -> Tensor:
    return (maps * region).sum(dim=(1, 2)) / maps.sum(dim=(1, 2))


def regions(dataset: str, images: Tensor) -> dict[str, Tensor]:
    """(B, H, W) masks, by rule: neither data set comes with any."""
    if dataset == "cifar10":
        border = torch.ones_like(images[:, 0], dtype=torch.bool)
        border[:, BORDER:-BORDER, BORDER:-BORDER] = False
        return {"border": border}
    if dataset != "mstar":
        return {}
    smooth = blur(images[:, 0], sigma=1.0)
    ground = smooth.flatten(1).median(dim=1).values[:, None, None]
    vehicle, shadow = _largest_part(smooth > 1.5 * ground), _largest_part(smooth < 0.7 * ground)
    return {"vehicle": vehicle, "shadow": shadow, "ground": ~(vehicle | shadow)}


def _largest_part(masks: Tensor) -> Tensor:
    parts = (ndimage.label(mask.numpy())[0] for mask in masks)
    largest = [part == 1 + np.bincount(part.ravel(), minlength=2)[1:].argmax() for part in parts]
    return torch.from_numpy(np.stack(largest))


def shape_rows(results: Results) -> Iterator[dict[str, Any]]:
    """Means over the maps that are not constant. `even` stands for a map of all ones."""
    for experiment in results.manifest.subjects:
        found = {e.label: results.maps(experiment, e) for e in results.manifest.explainers}
        first = next(iter(found.values()))
        images, _ = capsx.dataset(experiment.dataset, split="test").batch(first["indices"].tolist())
        masks = regions(experiment.dataset, images)
        targets, group_ids = first["targets"].numpy(), np.array(experiment.group_ids)
        measured = {"even": {name: mask.float().mean(dim=(1, 2)) for name, mask in masks.items()}}
        for label, stored in found.items():
            maps = heatmap(stored["raw"])
            maps[is_constant(maps)] = torch.nan
            shares = {name: share_inside(maps, mask) for name, mask in masks.items()}
            measured[label] = {"roughness": roughness(maps), **shares}
        for label, measures in measured.items():
            for measure, values in measures.items():
                if (known := values.isfinite().numpy()).any():
                    mean = estimate(values.numpy()[known], targets[known], group_ids[known])
                    names = {
                        "dataset": experiment.dataset,
                        "model": experiment.model,
                        "explainer": label,
                    }
                    yield {
                        **names,
                        "metric": measure,
                        "n": int(known.sum()),
                        **estimate_columns(mean, "mean", "ci"),
                    }
