"""Layers of capsules whose poses are 4 × 4 matrices.

Poses are (B, 16, K, H, W) and activations (B, K, H, W).
"""

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from capsx.core import Capsules, ChildLayout, Routed, Router
from capsx.core.votes import Windows
from capsx.toolkit.layers import random_weights
from capsx.toolkit.votes import DenseVotes, linear_votes

#: The dimensions of a matrix capsule's pose: its 4 × 4 matrix, row by row.
MATRIX_POSE_DIM = 16


def matrix_votes(poses: Tensor, matrices: Tensor) -> Tensor:
    """The votes `M_i W_ij` of child i's 4 × 4 pose M for parent j, through a 4 × 4 matrix W.

    Paper: <https://openreview.net/forum?id=HJWLfGWRb>

    Returns:
        (N, J, I, 16), from (N, I, 16) poses and (I, J, 4, 4) matrices.
    """
    # One product with a block-diagonal 16 × 16 matrix is far quicker than many 4 × 4 ones.
    identity = torch.eye(4, dtype=matrices.dtype, device=matrices.device)
    blocks = torch.einsum("ra,ijbc->irbjac", identity, matrices)
    return linear_votes(poses, rearrange(blocks, "i r b j a c -> i (r b) j (a c)"))


class Matrices(nn.Module):
    """(I, J, 4, 4) matrices that, on average, multiply a pose's size by `gain`.

    Their overall size is pinned. Left free, it drifts upwards in every layer at once, until the
    votes are so far apart that EM assigns children at random and training collapses.
    """

    def __init__(self, children: int, parents: int, gain: float) -> None:
        super().__init__()
        self.weight = random_weights(children, parents, 4, 4, deviation=0.1)
        self.gain = gain

    def forward(self) -> Tensor:
        return self.weight * (self.gain / 2 * (self.weight.square().mean() + 1e-12).rsqrt())


class MatrixConvCapsules(nn.Module):
    """A convolutional layer of matrix capsules.

    Each parent hears a 3 × 3 window of children, through matrices shared over positions. The layer
    takes (B, 16, K, H, W) poses and (B, K, H, W) activations, and returns the parents' in that form.

    Paper: <https://openreview.net/forum?id=HJWLfGWRb>

    Args:
        child_types: the capsule types of the layer below.
        grid: the height and width of the layer below.
        types: the capsule types of this layer.
        stride: between windows.
        gain: about how much larger a vote is than its child's pose.
        router: a new one, which this layer sets up.
    """

    slots: Tensor

    def __init__(
        self,
        child_types: int,
        grid: tuple[int, int],
        types: int,
        stride: int,
        gain: float,
        router: Router,
    ) -> None:
        super().__init__()
        self.child_count = child_types * grid[0] * grid[1]
        numbered = torch.arange(self.child_count).reshape(child_types, *grid)
        windows = numbered.unfold(1, 3, stride).unfold(2, 3, stride)
        self.height = windows.shape[1]
        slots = rearrange(windows, "k h w y x -> (h w) (k y x)")
        self.register_buffer("slots", slots, persistent=False)
        self.matrices = Matrices(9 * child_types, types, gain)
        self.router = router
        router.setup(types, MATRIX_POSE_DIM)
        router.setup_children(ChildLayout(MATRIX_POSE_DIM, groups=9 * child_types))
        self.vote_floats = slots.numel() * types * MATRIX_POSE_DIM

    def forward(self, poses: Tensor, activations: Tensor) -> tuple[Tensor, Tensor]:
        slots, positions = self.slots.flatten(), len(self.slots)
        in_a_row = rearrange(poses, "b z k h w -> b (k h w) z")
        children = in_a_row.index_select(1, slots)
        children = rearrange(children, "b (p i) z -> (b p) i z", p=positions)
        heard = activations.flatten(1).index_select(1, slots)
        heard = rearrange(heard, "b (p i) -> (b p) i", p=positions)
        windows = Windows(self.slots, self.child_count)
        below = Capsules(in_a_row, activations.flatten(1))
        votes = DenseVotes(matrix_votes(children, self.matrices()), heard, windows, below)
        routed = self.router(votes)
        grid = {"b": len(poses), "h": self.height}
        return (
            rearrange(routed.poses, "(b h w) k z -> b z k h w", **grid),
            rearrange(routed.activations, "(b h w) k -> b k h w", **grid),
        )


class MatrixClassCapsules(nn.Module):
    """The last layer of matrix capsules, with one parent for each class.

    Every child votes, through matrices shared over positions, and adds its own coordinates. The
    layer takes (B, 16, K, H, W) poses and (B, K, H, W) activations, and returns a `Routed`.

    Paper: <https://openreview.net/forum?id=HJWLfGWRb>

    Args:
        child_types: the capsule types of the layer below.
        centres: (H, W, 2), each cell's row and column as shares of the image's sides.
        classes: how many.
        gain: about how much larger a vote is than its child's pose.
        router: a new one, which this layer sets up.
    """

    coordinates: Tensor

    def __init__(
        self, child_types: int, centres: Tensor, classes: int, gain: float, router: Router
    ) -> None:
        super().__init__()
        added = centres.new_zeros(*centres.shape[:2], 4, 4)
        # Counted from the grid's middle, or a router that sums its votes would be swamped by them.
        added[..., :2, 3] = centres - centres.mean(dim=(0, 1))
        coordinates = repeat(added, "h w a c -> (k h w) (a c)", k=child_types)
        self.register_buffer("coordinates", coordinates.contiguous(), persistent=False)
        self.matrices = Matrices(child_types, classes, gain)
        self.router = router
        router.setup(classes, MATRIX_POSE_DIM)
        router.setup_children(ChildLayout(MATRIX_POSE_DIM, child_types, len(added.flatten(0, 1))))
        self.vote_floats = len(coordinates) * classes * MATRIX_POSE_DIM

    def forward(self, poses: Tensor, activations: Tensor) -> Routed:
        shared = repeat(self.matrices(), "k j b c -> (k p) j b c", p=activations[0, 0].numel())
        in_a_row = rearrange(poses, "b z k h w -> b (k h w) z")
        below = Capsules(in_a_row, activations.flatten(1))
        votes = matrix_votes(in_a_row, shared) + self.coordinates
        return self.router(DenseVotes(votes, below.activations, children=below))
