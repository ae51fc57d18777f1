"""Cutting an image into regions of like colour."""

import torch
from einops import rearrange
from torch import Tensor


def superpixels(image: Tensor, segments: int) -> Tensor:
    """Cut a (C, H, W) image into about `segments` regions of like colour, by SLIC.

    Paper: <https://doi.org/10.1109/TPAMI.2012.120>

    Returns:
        (H, W) region numbers, from 0 with no gaps.

    Examples:
        >>> superpixels(torch.zeros(1, 8, 8), 4).unique()
        tensor([0, 1, 2, 3])
    """
    from skimage.segmentation import slic  # slow to import, and few plugins need it

    pixels = rearrange(image.detach(), "c h w -> h w c").cpu().double().numpy()
    regions = slic(pixels, segments, compactness=0.5, convert2lab=False, start_label=0)
    return torch.from_numpy(regions).unique(return_inverse=True)[1].to(image.device)
