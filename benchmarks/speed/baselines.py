"""The networks and routers that capsx is timed against. They compute the same values."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from capsx.core import Architecture, margin_loss
from capsx.plugins.routers.em import VARIANCE_FLOOR

ITERATIONS = 3


def squash(vectors: Tensor) -> Tensor:
    length = vectors.norm(dim=-1, keepdim=True)
    return vectors * length / (1 + length**2)


def textbook_routing(poses: Tensor, weights: Tensor) -> Tensor:
    """(B, J, D) from (B, I, Z) poses and (I, J, D, Z) weights, with votes by broadcast matmul."""
    votes = (weights[None] @ poses[:, :, None, :, None])[..., 0]
    logits = votes.new_zeros(*votes.shape[:3], 1)
    for iteration in range(ITERATIONS):
        parents = squash((logits.softmax(dim=2) * votes).sum(dim=1, keepdim=True))
        if iteration < ITERATIONS - 1:
            logits = logits + (votes * parents).sum(dim=-1, keepdim=True)
    return parents[:, 0]


def einsum_routing(poses: Tensor, weights: Tensor) -> Tensor:
    """The same by einsum, in the index order that suits its two sums."""
    votes = torch.einsum("ijdz,biz->bjid", weights, poses).contiguous()
    logits = votes.new_zeros(votes.shape[:3])
    for iteration in range(ITERATIONS):
        parents = squash(torch.einsum("bji,bjid->bjd", logits.softmax(dim=1), votes))
        if iteration < ITERATIONS - 1:
            logits = logits + torch.einsum("bjid,bjd->bji", votes, parents)
    return parents


def in_textbook_order(weights: Tensor) -> nn.Parameter:
    return nn.Parameter(weights.detach().permute(0, 2, 3, 1).contiguous())


class Network(nn.Module):
    """A `paper` `dr` of plain layers, with a copy of a capsx model's weights."""

    def __init__(self, model: Architecture, routing: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.first, self.primary = _plain(model.features[0]), _plain(model.primary[0])
        self.weights, self.routing = in_textbook_order(model.weights), routing
        self.types, self.decoder = model.types, copy.deepcopy(model.decoder)

    def capsules(self, images: Tensor) -> Tensor:
        channels = self.primary(self.first(images).relu()).unflatten(1, (self.types, -1))
        return self.routing(squash(channels.permute(0, 1, 3, 4, 2).flatten(1, 3)), self.weights)

    def forward(self, images: Tensor) -> Tensor:
        return self.capsules(images).norm(dim=-1)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        capsules = self.capsules(images)
        decoded = self.decoder(
            capsules * nn.functional.one_hot(labels, capsules.shape[1])[..., None]
        )
        error = nn.functional.mse_loss(decoded, images)
        return margin_loss(capsules.norm(dim=-1), labels) + 0.392 * error


def _plain(layer: nn.Conv2d) -> nn.Conv2d:
    plain = nn.Conv2d(layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride)
    plain.load_state_dict(layer.state_dict())
    return plain.to(layer.weight)


def em_routing(
    votes: Tensor, activations: Tensor, router: nn.Module, by_einsum: bool
) -> tuple[Tensor, Tensor]:
    """Hinton's procedure line by line, in log space, with capsx's variance floor and cost scale.

    `votes` is (B, J, I, D) and `activations` (B, I). Returns the poses and activations.
    """

    def summed(r: Tensor, values: Tensor) -> Tensor:
        if by_einsum:
            return torch.einsum("bji,bjid->bjd", r, values)
        return (r[..., None] * values).sum(dim=2)

    _, parents, children, _ = votes.shape
    assignments = votes.new_full(votes.shape[:3], 1 / parents)
    for iteration in range(ITERATIONS):
        r = assignments * activations[:, None]
        mass = r.sum(dim=2, keepdim=True)
        mean = summed(r, votes) / mass
        squares = (votes - mean[:, :, None]) ** 2
        variance = summed(r, squares) / mass + VARIANCE_FLOOR
        cost = ((router.beta_u + variance.sqrt().log()) * mass).sum(dim=-1, keepdim=True)
        sharpness = 0.01 * (1 - 0.95 ** (iteration + 1))
        log_odds = sharpness * (router.beta_a - cost * 100 * parents / children)
        if iteration < ITERATIONS - 1:
            if by_einsum:
                distances = torch.einsum("bjid,bjd->bji", squares, 1 / (2 * variance))
            else:
                distances = (squares / (2 * variance[:, :, None])).sum(dim=-1)
            log_p = -distances - (2 * math.pi * variance).log().sum(dim=-1, keepdim=True) / 2
            assignments = (nn.functional.logsigmoid(log_odds) + log_p).softmax(dim=1)
    return mean, log_odds.sigmoid()[..., 0]
