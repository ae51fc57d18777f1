"""Explain a capsule network that knows nothing of capsx.

Usage: python explain_own_model.py [FIGURE.png]
"""

import sys

import torch
from torch import Tensor, nn

import capsx


def squash(s: Tensor) -> Tensor:
    square = (s**2).sum(dim=-1, keepdim=True)
    return square / (1 + square) * s / (square + 1e-9).sqrt()


class MyCapsNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 16, 9)
        self.primary = nn.Conv2d(16, 4 * 8, 9, stride=2)
        self.weights = nn.Parameter(0.1 * torch.randn(4 * 6 * 6, 10, 16, 8))

    def forward(self, images: Tensor) -> Tensor:
        x = self.primary(self.conv(images).relu())
        children = squash(x.permute(0, 2, 3, 1).reshape(len(images), -1, 8))
        votes = torch.einsum("ijdz,biz->bijd", self.weights, children)
        logits = torch.zeros_like(votes[..., 0])
        for _ in range(3):
            parents = squash((logits.softmax(dim=2)[..., None] * votes).sum(dim=1))
            logits = logits + (votes * parents[:, None]).sum(dim=-1)
        return parents.norm(dim=-1)


def trained_network() -> MyCapsNet:
    torch.manual_seed(0)
    network = MyCapsNet()
    optimiser = torch.optim.Adam(network.parameters(), lr=3e-3)
    for images, labels in torch.utils.data.DataLoader(capsx.dataset("digits"), 32, shuffle=True):
        optimiser.zero_grad()
        nn.functional.mse_loss(network(images), torch.eye(10)[labels]).backward()
        optimiser.step()
    return network


def main(figure: str = "explanation.png") -> None:
    images, _ = capsx.dataset("digits", split="test").batch(range(8))
    model = capsx.wrap(trained_network(), example=images)
    for method in ("centre", "caps-cam", "vote-map"):
        result = capsx.explain(model, images, method)
        deletion = capsx.evaluate(model, images, result, "deletion").mean()
        print(f"{method}: deletion {deletion:.2f} (lower is better)")
    result.plot().savefig(figure)
    print(f"Wrote {figure}")


if __name__ == "__main__":
    main(*sys.argv[1:])
