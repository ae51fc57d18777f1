"""torchvision's trunks under a capsule head, small enough for tests, and what is true of each."""

import torch
from torch import nn
from torchvision import models
from torchvision.models import efficientnet, resnet, vgg

TYPES, DIM, CLASSES = 4, 8, 6


def squash(s):
    square = s.square().sum(-1, keepdim=True)
    return s * (square / (1 + square) / (square + 1e-12).sqrt())


class CapsulesOnTrunk(nn.Module):
    """A 2 x 2 convolution makes the primary capsules, and three rounds of routing follow."""

    def __init__(self, trunk, size):
        super().__init__()
        with torch.no_grad():
            _, channels, height, width = trunk.eval()(torch.zeros(1, 3, size, size)).shape
        self.trunk, self.primary = trunk, nn.Conv2d(channels, TYPES * DIM, 2)
        children = TYPES * (height - 1) * (width - 1)
        self.transforms = nn.Parameter(torch.randn(children, CLASSES, 12, DIM) * 0.5)

    def capsules(self, x):
        """(B, K, H, W, Z)."""
        return squash(self.primary(self.trunk(x)).unflatten(1, (TYPES, DIM)).movedim(2, -1))

    def lengths(self, capsules):
        votes = torch.einsum("ijdz,biz->bijd", self.transforms, capsules.flatten(1, 3))
        logits = torch.zeros(votes.shape[:3])
        for _ in range(3):
            parents = squash((logits.softmax(2)[..., None] * votes).sum(1))
            logits = logits + (votes * parents[:, None]).sum(-1)
        return parents.norm(dim=-1)

    def forward(self, x):
        return self.lengths(self.capsules(x))


class PatchGrid(nn.Module):
    """A vision transformer's patch tokens, put back on their grid."""

    def __init__(self, transformer):
        super().__init__()
        self.transformer = transformer

    def tokens(self, x):
        tokens = self.transformer.conv_proj(x).flatten(2).transpose(1, 2)
        first = self.transformer.class_token.expand(len(x), -1, -1)
        return self.transformer.encoder(torch.cat([first, tokens], dim=1))

    def forward(self, x):
        side = x.shape[-1] // self.transformer.patch_size
        return self.tokens(x)[:, 1:].transpose(1, 2).reshape(len(x), -1, side, side)


class CapsulesOnTokens(CapsulesOnTrunk):
    """A linear layer makes capsules of every token, and the class token's are then dropped."""

    def __init__(self):
        super().__init__(small_transformer(), 64)
        self.primary = nn.Linear(16, TYPES * DIM)
        self.transforms = nn.Parameter(torch.randn(TYPES * 16, CLASSES, 12, DIM) * 0.5)

    def capsules(self, x):
        poses = self.primary(self.trunk.tokens(x))[:, 1:]
        return squash(poses.reshape(len(x), 4, 4, TYPES, DIM).movedim(3, 1))


def small_resnet():
    network = models.ResNet(resnet.BasicBlock, [1, 1, 1, 1])
    return nn.Sequential(*list(network.children())[:7])


def small_vgg():
    return vgg.make_layers([8, 8, "M", 16, "M", 16, 16, "M", 16, "M"])


def small_densenet():
    return models.DenseNet(4, (2, 2, 2), 8).features


def small_efficientnet():
    blocks = [(1, 3, 1, 8, 8, 1), (2, 3, 2, 8, 16, 2), (2, 5, 2, 16, 16, 1), (2, 3, 2, 16, 24, 1)]
    settings = [efficientnet.MBConvConfig(*block) for block in blocks]
    return models.EfficientNet(settings, 0.2, last_channel=32).features


def small_transformer():
    return PatchGrid(models.VisionTransformer(64, 16, 2, 2, 16, 32))


def small_swin():
    network = models.SwinTransformer([8, 8], 8, [2, 2], [2, 2], [2, 2])
    return nn.Sequential(network.features, network.norm, network.permute)


#: Each trunk, and the centre of its first cell. All have a stride of 16.
TRUNKS = {
    "resnet": (small_resnet, 0.0),
    "vgg": (small_vgg, 7.5),
    "densenet": (small_densenet, 6.0),
    "efficientnet": (small_efficientnet, 0.0),
    "transformer": (small_transformer, 7.5),
    "swin": (small_swin, 7.5),
}


def settled(network, images):
    """With batch statistics from `images`, without which an untrained trunk's output vanishes."""
    for part in network.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.momentum = 1.0
    with torch.no_grad():
        network.train()(images)
    return network.eval()
