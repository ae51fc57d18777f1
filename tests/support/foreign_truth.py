"""What is true of the networks in `foreign`, worked out without `wrap`."""

import torch

from capsx.adapt.findings import Finding
from support import foreign, reference
from support.foreign import SIDE

#: What `wrap` must notice in each network.
NETWORKS = {
    "Base": set(),
    "ByPosition": set(),
    "Parallel": {Finding.SOFTMAXED, Finding.LOST_BATCH_AXIS},
    "DimensionsFirst": {Finding.BATCH_DEPENDENCE, Finding.SQUASH_AXIS},
    "Scrambled": {Finding.SCRAMBLED, Finding.SOFTMAXED},
    "ScrambledParallel": {Finding.SCRAMBLED, Finding.SOFTMAX_AXIS},
    "FiveAxes": set(),
    "NaNOnBlack": {Finding.NAN_ON_BLACK},
    "Unwatched": set(),
    "Faint": set(),
    "FixedBatch": {Finding.FIXED_BATCH},
    "MatrixCapsules": {Finding.SOFTMAXED},
    "PoseAndActivation": set(),
}


def run_alone(network, image):
    """The network on one image, by the route that its author knows; returns the true scores."""
    if isinstance(network, foreign.MatrixCapsules):
        network.route(*network.capsules(image))
    else:
        network.route(
            network.capsules(image) * (4 if isinstance(network, foreign.DimensionsFirst) else 1)
        )
    return network.truth


def true_caps_cam(network, image, target):
    score = run_alone(network, image[None])[0, target]
    seen = network.seen
    a, g = (network.canonical(t.detach())[0] for t in (seen, *torch.autograd.grad(score, seen)))
    masks = reference.caps_cam_masks(a, g, (SIDE, SIDE))
    return reference.score_step(lambda masked: run_alone(network, masked), image, target, masks)
