"""Matrix capsules."""

from collections.abc import Callable, Sequence

import torch
from einops import rearrange
from torch import Tensor, nn

from capsx.core import Architecture, CellCentres, Router, Trace, VoteSum, freezing
from capsx.plugins.architectures.dr import NOT_SUMMED
from capsx.toolkit import (
    MATRIX_POSE_DIM,
    MatrixClassCapsules,
    MatrixConvCapsules,
    full_precision,
    grid_after_convolutions,
    in_range,
    quickest_memory_layout,
)

_LAYERS = {"primary": (5, 2), "conv1": (3, 2), "conv2": (3, 1)}  # kernel and stride


class MatrixCapsules(Architecture):
    """Matrix capsules with convolutional capsule layers (Hinton, Sabour and Frosst 2018).

    A class's score is its capsule's activation. The trace has the capsule layers `primary`, `conv1`
    and `conv2`. A, B, C and D below are the paper's letters.

    Paper: <https://openreview.net/forum?id=HJWLfGWRb>

    Args:
        channels: A, of the 5 × 5 convolution.
        types: B, the primary capsule types.
        conv1_types: C, of the capsule convolution of stride 2.
        conv2_types: D, of the capsule convolution of stride 1.

    Raises:
        CapsxError: an option is out of range, or the image is under 17 pixels a side.
    """

    presets = {
        "compact": {"channels": 64, "types": 4, "conv1_types": 8, "conv2_types": 8},
        "paper": {"channels": 32, "types": 32, "conv1_types": 32, "conv2_types": 32},
    }
    recipe_changes = {
        "caps-cam": {"lr": 3e-3, "weight_decay": 2e-7},
        "compact": {"lr": 5e-3, "batch_size": 32},
    }
    default_router = "em"
    provides = frozenset({"capsule-layers", "class-capsules", "frozen"})
    standardises_input = True

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        router: Callable[[], Router],
        channels: int = 64,
        types: int = 4,
        conv1_types: int = 8,
        conv2_types: int = 8,
    ) -> None:
        super().__init__(input_shape, num_classes)
        in_range("channels", channels, 1, 4096)
        in_range("types", types, 1, 1024)
        in_range("conv1_types", conv1_types, 1, 1024)
        in_range("conv2_types", conv2_types, 1, 1024)
        size, steps = self.input_shape[1:], list(_LAYERS.values())
        # The deepest first, so that a refusal names the size that the whole network needs.
        conv2_grid = grid_after_convolutions("em", size, *steps)
        conv1_grid = grid_after_convolutions("em", size, *steps[:2])
        primary_grid = grid_after_convolutions("em", size, steps[0])
        centres = CellCentres()
        for name, step in _LAYERS.items():
            centres = centres.after(*step)
            self.centres[name] = centres

        self.features = nn.Sequential(
            nn.Conv2d(input_shape[0], channels, *steps[0]), nn.BatchNorm2d(channels), nn.ReLU()
        )
        self.primary_poses = nn.Conv2d(channels, types * MATRIX_POSE_DIM, 1)
        self.primary_activations = nn.Conv2d(channels, types, 1)
        first_router = router()
        # EM starts with votes well inside its variance floor. Spread wider, each child picks one
        # parent at random from the first step, and the network does not begin to learn. The later
        # gains undo what combining n votes takes from their size: √n.
        conv1_gain, class_scale = (0.02, 3.0) if first_router.averages else (0.5, 0.05)
        conv2_gain = (9 * types) ** 0.5
        class_gain = class_scale * (9 * conv1_types) ** 0.5
        if first_router.normalises:  # each layer's poses then have a size of 1
            conv1_gain, conv2_gain, class_gain = 0.1, 0.1, 0.05
        self.conv1 = MatrixConvCapsules(
            types, primary_grid, conv1_types, 2, conv1_gain, first_router
        )
        self.conv2 = MatrixConvCapsules(
            conv1_types, conv1_grid, conv2_types, 1, conv2_gain, router()
        )
        places = _places_in_image(self.centres["conv2"], conv2_grid, size)
        self.class_capsules = MatrixClassCapsules(
            conv2_types, places, num_classes, class_gain, router()
        )
        layers = (self.conv1, self.conv2, self.class_capsules)
        self.floats_per_image = 6 * sum(layer.vote_floats for layer in layers)

    @property
    def vote_sum(self) -> VoteSum | None:  # type: ignore[override]
        return NOT_SUMMED if self.class_capsules.router.sums_votes is False else None

    def trace(self, images: Tensor, frozen: bool = False) -> Trace:
        features = self.features(quickest_memory_layout(self.standardised(images)))
        precise = self.primary_poses.weight.dtype
        poses = rearrange(
            self.primary_poses(features).to(precise), "b (k z) h w -> b z k h w", z=MATRIX_POSE_DIM
        )
        activations = self.primary_activations(features).to(precise).sigmoid()
        layers = {"primary": poses}
        with freezing(frozen), full_precision(images.device):
            layers["conv1"], activations = self.conv1(poses, activations)
            layers["conv2"], activations = self.conv2(layers["conv1"], activations)
            routed = self.class_capsules(layers["conv2"], activations)
        couplings = routed.couplings.unflatten(-1, activations.shape[1:])
        return Trace(routed.activations, layers, routed.poses, {"conv2": couplings})

    def loss(self, trace: Trace, images: Tensor, labels: Tensor, progress: float) -> Tensor:
        """Spread loss, with a margin that rises from 0.2 to 0.9."""
        return self.task.spread_loss(trace.scores, labels, 0.2 + 0.7 * progress)


def _places_in_image(centres: CellCentres, grid: tuple[int, int], size: Sequence[int]) -> Tensor:
    """(H, W, 2): each cell's row and column, as shares of the image's sides."""
    shares = []
    for axis in (0, 1):
        pixels = [centres.first[axis] + centres.step[axis] * cell for cell in range(grid[axis])]
        shares.append(torch.tensor([(pixel + 0.5) / size[axis] for pixel in pixels]))
    return torch.stack(torch.meshgrid(*shares, indexing="ij"), dim=-1)
