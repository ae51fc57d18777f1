"""RISE."""

import math
from collections.abc import Sequence

import torch
from einops import einsum
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Batch, Explainer
from capsx.plugins.explainers.noise import Samples
from capsx.toolkit import (
    along_axes,
    blur,
    checked_sigma,
    in_range,
    is_constant,
    pick_scores,
    tracked,
)


class Rise(Explainer):
    """Random masks, each weighted by the score under it (Petsiuk, Das and Saenko 2018).

    The map is `Σ_i y(b + M_i · (x − b)) · M_i / (N p)`, where x is the image, b the baseline colour
    and y the target's score. As in the authors' code, a mask M_i is a random binary grid, enlarged
    bilinearly to one cell more than the image and cropped at a random offset. Each image has masks
    of its own. If no mask changes the score, the map is constant.

    Paper: <https://arxiv.org/abs/1806.07421>

    Args:
        samples: N, the masks for each map. The paper takes 4,000 to 8,000 for ImageNet.
        cells: the grid's side. A signal has one side only, and so may want more, such as 49.
        keep: p, the chance that a cell is shown.
        sigma: blur the map by so many pixels, as `vote-map` does.
    """

    costly = True
    spatial_axes = ANY_AXES

    def __init__(
        self, samples: int = 1000, cells: int = 7, keep: float = 0.5, sigma: float = 0.0
    ) -> None:
        self.samples = in_range("samples", samples, 2, 100_000)
        self.cells = in_range("cells", cells, 2, 256)
        self.keep = in_range("keep", keep, 0.01, 0.99)
        self.sigma = checked_sigma(sigma)

    @torch.no_grad()
    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        images, samples = batch.images, Samples(batch, self.samples)
        size = images.shape[2:]
        total, all_scores = torch.zeros_like(images[:, 0]), []
        for start in tracked(range(0, self.samples, samples.per_pass), "Running masked copies"):
            count = min(samples.per_pass, self.samples - start)
            masks = self._masks(samples.uniform(count, [len(size) + self.cells ** len(size)]), size)
            masked = batch.baseline + masks[:, :, None] * (images - batch.baseline)[:, None]
            targets = batch.targets[:, None].expand(-1, count).flatten()
            scores = pick_scores(model(masked.flatten(0, 1)), targets).reshape(-1, count)
            total += einsum(scores, masks, "b n, b n ... -> b ...")
            all_scores.append(scores)
        scores = torch.cat(all_scores, dim=1)
        # Under a score that never moves, the sum would show only where the masks happened to fall.
        per_map = (-1, *[1] * len(size))
        unmoved, first = is_constant(scores).reshape(per_map), scores[:, 0].reshape(per_map)
        maps = torch.where(unmoved, first, total / (self.samples * self.keep))
        return blur(maps, self.sigma)

    def _masks(self, draws: Tensor, size: Sequence[int]) -> Tensor:
        """(B, n, *S). A mask's first draws are its offset along each axis, and the rest its grid."""
        enlargements = [self._enlargement(draws[..., axis], side) for axis, side in enumerate(size)]
        grids = (draws[..., len(size) :] < self.keep).unflatten(-1, [self.cells] * len(size))
        return along_axes(grids.float(), enlargements)

    def _enlargement(self, draws: Tensor, side: int) -> Tensor:
        """(B, n, side, cells), the weights that enlarge one axis of each grid and crop it."""
        cell, last = math.ceil(side / self.cells), self.cells - 1
        pixels = (draws[..., None] * cell).floor() + torch.arange(side, device=draws.device)
        places = (pixels + 0.5) * self.cells / ((self.cells + 1) * cell) - 0.5
        mirrored = last - (last - places.abs()).abs()  # at the centres of the outermost cells
        distances = mirrored[..., None] - torch.arange(self.cells, device=draws.device)
        return (1 - distances.abs()).relu()
