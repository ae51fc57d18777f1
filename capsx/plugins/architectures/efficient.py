"""Efficient-CapsNet."""

from collections.abc import Callable, Sequence

from einops import rearrange
from torch import Tensor, nn

from capsx.core import Architecture, ChildLayout, Router, Trace, VoteSum, freezing
from capsx.plugins.architectures.dr import NOT_SUMMED
from capsx.toolkit import (
    LinearVotes,
    dense_decoder,
    exponential_squash,
    full_precision,
    grid_after_convolutions,
    in_range,
    quickest_memory_layout,
    random_weights,
)

_CONVOLUTIONS = ((5, 1), (3, 1), (3, 1), (3, 2))  # kernel and stride


class Efficient(Architecture):
    """Four convolutions under a few primary capsules (Mazzia, Salvetti and Chiaberge 2021).

    Each convolution is followed by ReLU and batch norm. A depthwise convolution over the whole
    remaining grid then makes the primary capsules, which so have no positions: class activation
    maps do not apply. A class's score is the length of its capsule.

    Paper: <https://arxiv.org/abs/2101.12491>

    Args:
        channels: of the first convolution. The next two have twice as many.
        types: the number of primary capsules.
        primary_dim: the dimensions of a primary capsule.
        class_dim: the dimensions of a class capsule.
        decoder: whether to have one.

    Raises:
        CapsxError: an option is out of range, or the image is under 11 pixels a side.

    Examples:
        >>> import capsx
        >>> model = capsx.build("efficient", (1, 28, 28), 10, decoder=False)
        >>> sum(weights.numel() for weights in model.parameters())
        161824
    """

    presets = {name: {"channels": 32, "types": 16} for name in ("compact", "paper")}
    default_router = "attention"
    provides = frozenset({"class-capsules", "frozen"})
    standardises_input = True

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        router: Callable[[], Router],
        channels: int = 32,
        types: int = 16,
        primary_dim: int = 8,
        class_dim: int = 16,
        decoder: bool = True,
    ) -> None:
        super().__init__(input_shape, num_classes)
        in_range("channels", channels, 1, 2048)
        self.types = in_range("types", types, 1, 1024)
        in_range("primary_dim", primary_dim, 1, 256)
        in_range("class_dim", class_dim, 1, 256)
        colours, height, width = self.input_shape
        grid = grid_after_convolutions("efficient", (height, width), *_CONVOLUTIONS)
        widths = (colours, channels, 2 * channels, 2 * channels, types * primary_dim)

        self.features = nn.Sequential()
        for index, (kernel, stride) in enumerate(_CONVOLUTIONS):
            convolution = nn.Conv2d(widths[index], widths[index + 1], kernel, stride)
            self.features.extend([convolution, nn.ReLU(), nn.BatchNorm2d(widths[index + 1])])
        self.primary = nn.Conv2d(widths[-1], widths[-1], grid, groups=widths[-1])
        # Scaled so that class capsules start equally long at any number of classes or children.
        deviation = 0.03 * num_classes / types**0.5
        self.weights = random_weights(
            types, primary_dim, num_classes, class_dim, deviation=deviation
        )
        self.router = router()
        self.router.setup(num_classes, class_dim)
        self.router.setup_children(ChildLayout(primary_dim, groups=types))
        if decoder:
            self.decoder = dense_decoder(num_classes * class_dim, self.input_shape)
        self.floats_per_image = 18 * channels * height * width

    @property
    def vote_sum(self) -> VoteSum | None:  # type: ignore[override]
        return NOT_SUMMED if self.router.sums_votes is False else None

    def trace(self, images: Tensor, frozen: bool = False) -> Trace:
        with freezing(frozen):
            images = quickest_memory_layout(self.standardised(images))
            channels = self.primary(self.features(images)).to(self.weights.dtype)
            with full_precision(images.device):
                grouped = rearrange(channels, "b (k z) 1 1 -> b k z", k=self.types)
                primary = rearrange(exponential_squash(grouped), "b k z -> b z k 1 1")
                poses = rearrange(primary, "b z k 1 1 -> b k z")
                routed = self.router(LinearVotes(poses, self.weights, poses.norm(dim=-1)))
        couplings = {"primary": routed.couplings[..., None, None]}
        return Trace(routed.activations, {"primary": primary}, routed.poses, couplings)
