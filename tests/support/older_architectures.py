"""Architectures as a third party wrote them before routers could ask for the children."""

import torch
from torch import nn

from capsx.core import Architecture, ChildLayout, Trace
from capsx.toolkit import DenseVotes, squash


class Older(Architecture):
    """It tells its router nothing of the children."""

    provides = frozenset({"class-capsules"})

    def __init__(self, input_shape, num_classes, router):
        super().__init__(input_shape, num_classes)
        self.primary = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 4 * 4))
        self.weights = nn.Parameter(0.3 * torch.randn(num_classes, 4, 4, 4))
        self.router = router()
        self.router.setup(num_classes, 4)

    def trace(self, images, frozen=False):
        children = squash(self.primary(images).unflatten(1, (4, 4)))
        votes = torch.einsum("jidz,biz->bjid", self.weights, children)
        routed = self.router(DenseVotes(votes, children.norm(dim=-1)))
        return Trace(routed.activations, capsules=routed.poses)


class WithoutPoses(Older):
    """It gives the layout but no poses, which shows only at the first pass."""

    def __init__(self, input_shape, num_classes, router):
        super().__init__(input_shape, num_classes, router)
        self.router.setup_children(ChildLayout(dim=4, groups=4))
