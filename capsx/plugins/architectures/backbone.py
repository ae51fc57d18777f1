"""Capsules on a pretrained trunk."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from einops import rearrange, repeat
from torch import Tensor, nn

from capsx.core import ChildLayout, Router, Trace, VoteSum
from capsx.plugins.architectures.dr import NOT_SUMMED
from capsx.plugins.architectures.on_trunk import DEFAULT_TRUNK, TINY_TRUNK, OnTrunk
from capsx.toolkit import (
    LinearVotes,
    dense_decoder,
    full_precision,
    in_range,
    random_weights,
    squash,
)

_DECODED_SIDE = 32


class Backbone(OnTrunk):
    """A timm trunk under primary capsules, whose votes are routed to class capsules.

    A 1 × 1 convolution makes K primary capsules in each cell of the trunk's grid. All capsules of a
    type share their vote matrices, so evidence counts the same wherever it lies. A class's score is
    the length of its capsule. The trace has one capsule layer, `primary`.

    The capsules are those of <https://arxiv.org/abs/1710.09829>.

    Args:
        types: K, the primary capsule types.
        primary_dim: Z, the dimensions of a primary capsule.
        class_dim: the dimensions of a class capsule.
        decoder: whether to have one. It draws at most 32 × 32 pixels, which are then enlarged.
        trunk: any of timm's names, of a convolutional network or a transformer.
        pretrained: whether the trunk starts from its published weights, or a file of weights.
        frozen: true, false, or -n to train the trunk's last n stages. By default a pretrained
            trunk is frozen and an untrained one is not.
        trunk_rate: the share of the learning rate at which a pretrained trunk is fine-tuned.
        dropout: the share of the trunk's channels that each training image loses.

    Raises:
        CapsxError: timm or the weights are missing, or an option is out of range.
    """

    presets = {
        "compact": {"trunk": DEFAULT_TRUNK, "types": 16},
        "paper": {"trunk": DEFAULT_TRUNK, "types": 32},
        "tiny": {**TINY_TRUNK, "types": 4},
    }
    recipe_changes = {"compact": {**OnTrunk.recipe_changes["compact"], "lr": 1e-2}}
    provides = frozenset({"capsule-layers", "class-capsules", "frozen"})

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        router: Callable[[], Router],
        types: int = 16,
        primary_dim: int = 8,
        class_dim: int = 16,
        decoder: bool = False,
        **trunk_options: Any,
    ) -> None:
        in_range("types", types, 1, 128)
        in_range("primary_dim", primary_dim, 1, 64)
        in_range("class_dim", class_dim, 1, 64)
        super().__init__(input_shape, num_classes, **trunk_options)
        self.types, self.cells = types, math.prod(self.trunk.grid)
        children = types * self.cells

        self.primary = self.projection(types * primary_dim)
        # Capsules start half long, where the squash is far from saturated.
        self.primary_scale = primary_dim**-0.5
        self.weights = random_weights(types, primary_dim, num_classes, class_dim, deviation=0.1)
        self.router = router()
        self.router.setup(num_classes, class_dim)
        self.router.setup_children(ChildLayout(primary_dim, groups=types, copies=self.cells))
        # Class capsules start equally long at any number of classes, types or cells.
        self.gain = 16 * num_classes / (types**0.5 * self.cells)
        if self.router.averages:
            self.gain *= children / (3 * num_classes)
        if decoder:
            self.decoder = _small_decoder(num_classes * class_dim, self.input_shape)

        if self.trunk.centres:
            self.centres = {"primary": self.trunk.centres}
        self.floats_per_image = self.trunk.floats_per_image + 4 * children * num_classes * class_dim

    @property
    def vote_sum(self) -> VoteSum | None:  # type: ignore[override]
        """Whether a sum of votes is exact depends on the trunk's layers, so it is measured."""
        return NOT_SUMMED if self.router.sums_votes is False else None

    def trace_head(self, grid: Tensor) -> Trace:
        channels = self.primary(grid).to(self.weights.dtype)
        with full_precision(grid.device):
            grouped = rearrange(channels, "b (k z) h w -> b k h w z", k=self.types)
            squashed = squash(grouped.contiguous() * self.primary_scale)
            primary = rearrange(squashed, "b k h w z -> b z k h w")
            poses = rearrange(primary, "b z k h w -> b (k h w) z")
            weights = repeat(self.weights * self.gain, "k z j d -> (k n) z j d", n=self.cells)
            routed = self.router(LinearVotes(poses, weights, poses.norm(dim=-1)))
        couplings = routed.couplings.unflatten(-1, primary.shape[2:])
        return Trace(routed.activations, {"primary": primary}, routed.poses, {"primary": couplings})


def _small_decoder(inputs: int, image_shape: tuple[int, ...]) -> nn.Module:
    channels, height, width = image_shape
    drawn = (channels, min(height, _DECODED_SIDE), min(width, _DECODED_SIDE))
    return nn.Sequential(
        dense_decoder(inputs, drawn), nn.Upsample((height, width), mode="bilinear")
    )
