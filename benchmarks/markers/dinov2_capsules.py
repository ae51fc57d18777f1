"""A capsule head of plain torch on a frozen DINOv2 (https://arxiv.org/abs/2304.07193).

It stands for a user's own model: capsx sees it only through `capsx.wrap`. It needs `transformers`.
"""

import json
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

import capsx
from capsx.core import Architecture, Dataset

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZE, PATCHES = 224, 16


def squash(vectors: Tensor) -> Tensor:
    square = (vectors**2).sum(-1, keepdim=True)
    return square / (1 + square) * vectors / (square + 1e-9).sqrt()


class Head(nn.Module):
    """A rectified layer, then eight types of primary capsule with shared votes, and routing."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.hidden = nn.Conv2d(384, 64, 1)
        # Most patches start silent. A head that hears them all learns the backgrounds by heart.
        self.hidden.bias = nn.Parameter(torch.full((64,), -1.0))
        self.primary = nn.Conv2d(64, 64, 1, bias=False)
        self.weights = nn.Parameter(0.1 * torch.randn(8, classes, 16, 8))

    def forward(self, grid: Tensor) -> Tensor:
        channels = self.primary(self.hidden(grid).relu())
        poses = squash(channels.permute(0, 2, 3, 1).reshape(len(grid), -1, 8, 8))
        votes = torch.einsum("kjdz,bnkz->bnkjd", self.weights, poses).flatten(1, 2)
        logits = torch.zeros_like(votes[..., :1])
        for _ in range(2):
            capsules = squash((logits.softmax(2) * votes).sum(1, keepdim=True))
            logits = logits + (votes * capsules).sum(-1, keepdim=True)
        return squash((logits.softmax(2) * votes).sum(1))


class Network(nn.Module):
    """From grey or colour images in [0, 1] to class capsules."""

    def __init__(self, classes: int) -> None:
        from transformers import AutoModel

        super().__init__()
        self.trunk = AutoModel.from_pretrained("facebook/dinov2-small", use_kernels=False).eval()
        self.head = Head(classes)
        self.register_buffer("mean", torch.tensor(MEAN)[:, None, None])
        self.register_buffer("std", torch.tensor(STD)[:, None, None])

    def grid(self, images: Tensor) -> Tensor:
        tokens = self.trunk(pixel_values=(images - self.mean) / self.std).last_hidden_state
        return tokens[:, 1:].transpose(1, 2).unflatten(2, (PATCHES, PATCHES))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.grid(images))


def fitted_head(features: Tensor, labels: Tensor, epochs: int) -> Head:
    """Train on standardised features, then let the head's first layer do the standardising."""
    deviation, mean = torch.std_mean(features, dim=(0, 2, 3), keepdim=True)
    wanted = F.one_hot(labels).float()
    torch.manual_seed(0)
    head = Head(wanted.shape[1])
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=0.1)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(labels)).split(8)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=len(batches))
    for rows in batches:
        lengths = head((features[rows] - mean) / deviation).norm(dim=-1)
        missed, false = (0.9 - lengths).relu() ** 2, (lengths - 0.1).relu() ** 2
        loss = (wanted[rows] * missed + 0.5 * (1 - wanted[rows]) * false).sum(1).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        head.hidden.weight /= deviation
        head.hidden.bias -= (head.hidden.weight * mean).sum(dim=(1, 2, 3))
    return head


def train(data: Dataset, out: Path, epochs: int) -> None:
    """Train the head on features that are computed once, and save the head alone."""
    network = Network(len(data.classes))
    grids, total = [], 0.0
    with torch.no_grad():
        for images, _ in data.batches(16):
            grids.append(network.grid(images))
            total += float(images.mean()) * len(images)
    head = fitted_head(torch.cat(grids), data.labels, epochs)
    about = {
        "classes": list(data.classes),
        "channels": data.preprocessing.channels,
        "baseline": total / len(data),
    }
    save_file(head.state_dict(), out, {"about": json.dumps(about)})


def load(path: Path) -> Architecture:
    """The network with the head that `train` saved, wrapped with no hints."""
    with safe_open(path, "pt") as file:
        about = json.loads(file.metadata()["about"])
    network = Network(len(about["classes"]))
    network.head.load_state_dict(load_file(path))
    generator = torch.Generator().manual_seed(0)
    example = torch.rand(2, about["channels"], SIZE, SIZE, generator=generator)
    return capsx.wrap(network.eval(), example, classes=about["classes"], baseline=about["baseline"])
