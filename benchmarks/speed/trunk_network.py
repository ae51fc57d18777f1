"""A capsule network behind a torchvision trunk, in plain torch, as a user would write it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torchvision import models
from torchvision.models import vgg

TRUNKS: dict[str, Callable[[], nn.Module]] = {
    "resnet18": lambda: nn.Sequential(*list(models.resnet18().children())[:-2]),
    "vgg16": lambda: vgg.make_layers(vgg.cfgs["D"]),
}


def squash(vectors: Tensor) -> Tensor:
    square = vectors.square().sum(-1, keepdim=True)
    return vectors * (square / (1 + square) / (square + 1e-12).sqrt())


class CapsulesOnTrunk(nn.Module):
    """32 types of primary capsules on a 5 x 5 grid, routed to 10 classes in three rounds."""

    def __init__(self, trunk: nn.Module) -> None:
        super().__init__()
        self.trunk, self.primary = trunk, nn.Conv2d(512, 32 * 8, 3)
        self.transforms = nn.Parameter(torch.randn(32 * 25, 10, 16, 8) * 0.1)

    def forward(self, images: Tensor) -> Tensor:
        poses = self.primary(self.trunk(images)).permute(0, 2, 3, 1).reshape(len(images), -1, 8)
        votes = torch.einsum("ijdz,biz->bijd", self.transforms, squash(poses))
        logits = votes.new_zeros(votes.shape[:3])
        for _ in range(3):
            parents = squash((logits.softmax(2)[..., None] * votes).sum(1))
            logits = logits + (votes * parents[:, None]).sum(-1)
        return parents.norm(dim=-1)
