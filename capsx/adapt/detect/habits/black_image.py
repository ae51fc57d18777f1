"""Whether a model survives the black images that masking makes."""

import torch

from capsx.adapt.run.wrapped import Wrapped


def is_nan_on_black(model: Wrapped) -> bool:
    black = model.caller.grey_images(1).zero_().requires_grad_()
    scores = model(black)
    (gradient,) = torch.autograd.grad(scores.sum(), black)
    return not (scores.isfinite().all() and gradient.isfinite().all())
