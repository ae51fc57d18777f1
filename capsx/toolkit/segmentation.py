"""Cutting an image into regions of like colour."""

import torch
from einops import rearrange
from torch import Tensor


def superpixels(image: Tensor, segments: int) -> Tensor:
    """About `segments` SLIC regions of a (C, H, W) image, as (H, W) numbers from 0 with no gaps."""
    from skimage.segmentation import slic  # slow to import, and few plugins need it

    pixels = rearrange(image.detach(), "c h w -> h w c").cpu().double().numpy()
    regions = slic(pixels, segments, compactness=0.5, convert2lab=False, start_label=0)
    return torch.from_numpy(regions).unique(return_inverse=True)[1].to(image.device)
