"""Capsule networks for signals and for volumes, whose strides follow the input's size."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

from einops import rearrange, repeat
from torch import Tensor, nn

from capsx.core import (
    Architecture,
    CapsxError,
    CellCentres,
    ChildLayout,
    Router,
    Trace,
    VoteSum,
    freezing,
)
from capsx.plugins.architectures.dr import NOT_SUMMED
from capsx.toolkit import LinearVotes, full_precision, in_range, random_weights, squash


class Strided(Architecture):
    """Strided convolutions under primary capsules, whose votes are routed to class capsules."""

    presets = {"compact": {"channels": 16, "types": 4}, "paper": {"channels": 32, "types": 8}}
    # Signals and volumes come in any unit, which the papers' recipes for images do not expect.
    recipe_changes = {name: {"standardise": True} for name in ("caps-cam", "ranking")}
    provides = frozenset({"capsule-layers", "class-capsules", "frozen"})

    convolution: ClassVar[Callable[..., nn.Module]]
    batch_norm: ClassVar[type[nn.BatchNorm1d | nn.BatchNorm3d]]
    most_cells: ClassVar[int]  #: along each axis of the primary capsules' grid
    widest_first_kernel: ClassVar[int]
    later_kernel: ClassVar[int]

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        router: Callable[[], Router],
        channels: int = 16,
        types: int = 4,
        primary_dim: int = 8,
        class_dim: int = 16,
    ) -> None:
        super().__init__(input_shape, num_classes)
        in_range("channels", channels, 1, 1024)
        self.types = in_range("types", types, 1, 128)
        in_range("primary_dim", primary_dim, 1, 64)
        in_range("class_dim", class_dim, 1, 64)
        width, *grid = self.input_shape
        if math.prod(grid) < 2:
            raise CapsxError(
                f"An input of shape {self.input_shape} has a single value in each channel, which "
                "leaves nothing to convolve. The channels come first."
            )

        strides = _strides(grid, self.most_cells)
        first_kernel = [min(self.widest_first_kernel, max(5, side // 8 | 1)) for side in grid]
        widths = [channels, *[2 * channels] * (len(strides) - 2), types * primary_dim]
        self.floats_per_image = 3 * math.prod(self.input_shape)
        layers: list[nn.Module] = []
        for stride, outputs in zip(strides, widths, strict=True):
            wanted = [self.later_kernel] * len(grid) if layers else first_kernel
            # A kernel is odd and wider than its stride, so that no sample goes unseen.
            kernel = [max(side, step | 1) for side, step in zip(wanted, stride, strict=True)]
            padding = [side // 2 for side in kernel]
            layer = self.convolution(width, outputs, kernel, stride, padding, bias=False)
            layers.append(layer)
            grid = [math.ceil(side / step) for side, step in zip(grid, stride, strict=True)]
            width = outputs
            self.floats_per_image += 4 * width * math.prod(grid)
        self.features = nn.Sequential()
        for layer, outputs in zip(layers[:-1], widths, strict=False):
            self.features.extend([layer, self.batch_norm(outputs), nn.ReLU()])
        # It has no batch norm, so that capsules can fall silent wherever there is no evidence.
        self.primary = layers[-1]
        steps = tuple(float(math.prod(of_axis)) for of_axis in zip(*strides, strict=True))
        self.centres = {"primary": CellCentres((0.0,) * len(grid), steps)}

        self.cells = math.prod(grid)
        children = types * self.cells
        self.weights = random_weights(types, primary_dim, num_classes, class_dim, deviation=0.1)
        self.router = router()
        self.router.setup(num_classes, class_dim)
        self.router.setup_children(ChildLayout(primary_dim, groups=types, copies=self.cells))
        # Not over the number of children, or evidence in one cell of many would hardly count.
        self.gain = 2.5 * num_classes / children**0.5
        if self.router.averages:
            self.gain = 16 * types**0.5 / 3
        self.floats_per_image += 4 * children * num_classes * class_dim

    @property
    def vote_sum(self) -> VoteSum | None:  # type: ignore[override]
        return NOT_SUMMED if self.router.sums_votes is False else None

    def trace(self, images: Tensor, frozen: bool = False) -> Trace:
        with freezing(frozen):
            channels = self.primary(self.features(self.standardised(images)))
            with full_precision(images.device):
                grouped = rearrange(channels, "b (k z) ... -> b k ... z", k=self.types)
                grouped = grouped.to(self.weights.dtype).contiguous()
                primary = squash(grouped).movedim(-1, 1)
                poses = primary.flatten(2).transpose(1, 2)
                weights = repeat(self.weights * self.gain, "k z j d -> (k n) z j d", n=self.cells)
                routed = self.router(LinearVotes(poses, weights, poses.norm(dim=-1)))
        couplings = routed.couplings.unflatten(-1, primary.shape[2:])
        return Trace(routed.activations, {"primary": primary}, routed.poses, {"primary": couplings})


class Signal(Strided):
    """Capsules for (C, T) signals of any length.

    Three convolutions, or more for over 2,048 samples, stride down to at most 32
    positions. The first has a kernel of up to 65 samples, as in
    <https://doi.org/10.3390/s17020425>, and the last makes the primary capsules. All capsules of a
    type share their vote matrices, so evidence counts the same whenever it comes. A class's score
    is the length of its capsule. There is no decoder.

    Args:
        channels: of the first convolution. The later ones have twice as many.
        types: K, the primary capsule types.
        primary_dim: Z, the dimensions of a primary capsule.
        class_dim: the dimensions of a class capsule.

    Raises:
        CapsxError: an option is out of range.

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("signal", (1, 1024), 10)
        >>> model.trace(torch.randn(2, 1, 1024)).layers["primary"].shape
        torch.Size([2, 8, 4, 32])
    """

    spatial_axes = frozenset({1})
    standardises_input = True
    convolution, batch_norm = nn.Conv1d, nn.BatchNorm1d
    most_cells, widest_first_kernel, later_kernel = 32, 65, 9


class Volume(Strided):
    """Capsules for (C, D, H, W) volumes of any size.

    It is `signal` with three axes: kernels of 5 and then 3 voxels a side stride down to at most 8
    positions along each axis. The options and errors are those of `signal`.

    The capsules are those of <https://arxiv.org/abs/1710.09829>.

    Examples:
        >>> import capsx, torch
        >>> model = capsx.build("volume", (1, 28, 28, 12), 4)
        >>> model.trace(torch.rand(2, 1, 28, 28, 12)).layers["primary"].shape
        torch.Size([2, 8, 4, 7, 7, 6])
    """

    spatial_axes = frozenset({3})
    standardises_input = True
    recipe_changes = {**Strided.recipe_changes, "compact": {"lr": 1e-2}}
    convolution, batch_norm = nn.Conv3d, nn.BatchNorm3d
    most_cells, widest_first_kernel, later_kernel = 8, 5, 3


def _strides(size: Sequence[int], most_cells: int) -> list[list[int]]:
    """Each convolution's stride of 1, 2 or 4 along each axis. The larger come first, to save memory."""
    halvings = [max(0, math.ceil(math.log2(side / most_cells))) for side in size]
    depth = max(3, math.ceil(max(halvings) / 2))
    return [
        [2 ** (count // depth + (index < count % depth)) for count in halvings]
        for index in range(depth)
    ]
