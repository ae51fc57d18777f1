"""Filling removed pixels from their neighbours (Rong et al. 2022)."""

from functools import lru_cache

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor

_DIRECT, _DIAGONAL = 1 / 6, 1 / 12


def imputed(image: Tensor, removed: Tensor) -> Tensor:
    """A (C, H, W) image in which every `removed` pixel is the weighted mean of its neighbours.

    Both tensors are on the CPU, and `removed` is (H, W) bool and spares at least one pixel. The
    means depend on each other, so they are solved together, with one factorisation for all channels.
    """
    holes = np.flatnonzero(removed.numpy())
    pixels = image.masked_fill(removed, 0).flatten(1).numpy()
    equations = _laplacian(*removed.shape)[holes]
    # The matrix is symmetric and positive definite, so it needs no pivoting.
    factors = splu(
        equations[:, holes].tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    pixels[:, holes] = factors.solve(-(equations @ pixels.T)).T
    return torch.from_numpy(pixels).reshape(image.shape)


@lru_cache(maxsize=1)
def _laplacian(height: int, width: int) -> sparse.csr_array:
    """Each row gives 0 when its pixel is the weighted mean of its neighbours inside the image."""
    down, across = (
        sparse.eye_array(side, k=1) + sparse.eye_array(side, k=-1) for side in (height, width)
    )
    weights = _DIRECT * sparse.kronsum(across, down) + _DIAGONAL * sparse.kron(down, across)
    return sparse.csr_array(sparse.diags_array(weights.sum(axis=1)) - weights)
