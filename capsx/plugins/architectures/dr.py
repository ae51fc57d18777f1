"""The original capsule network."""

from collections.abc import Callable, Sequence

from einops import rearrange
from torch import Tensor, nn

from capsx.core import (
    Architecture,
    Capsules,
    CellCentres,
    ChildLayout,
    Router,
    Trace,
    VoteSum,
    freezing,
)
from capsx.toolkit import (
    LinearVotes,
    PrimaryConvolution,
    dense_decoder,
    full_precision,
    grid_after_convolutions,
    in_range,
    quickest_memory_layout,
    random_weights,
    squash,
)

_CONVOLUTIONS = ((9, 1), (9, 2))  # kernel and stride: features, then primary capsules
#: For a network whose last router declares `sums_votes = False`.
NOT_SUMMED = VoteSum(False, False, "its router's activations are not sums of votes")
_PIECEWISE_LINEAR = (nn.Conv2d, PrimaryConvolution, nn.ReLU, nn.LeakyReLU, nn.Identity)


class DR(Architecture):
    """Two convolutions, routed class capsules and a decoder (Sabour, Frosst and Hinton 2017).

    A class's score is the length of its capsule. The trace has one capsule layer, `primary`.

    Paper: <https://arxiv.org/abs/1710.09829>

    Args:
        channels: of the first convolution.
        types: K, the primary capsule types.
        primary_dim: Z, the dimensions of a primary capsule.
        class_dim: the dimensions of a class capsule.
        leak: the slope of the rectifiers below zero; 0 is ReLU.
        rectify_primary: rectify the second convolution too, as the ranking paper does.
        decoder: whether to have one.

    Raises:
        CapsxError: an option is out of range, or the image is under 17 pixels a side.
    """

    presets = {
        "compact": {"channels": 64, "types": 8, "leak": 0.01},
        "paper": {"channels": 256, "types": 32, "leak": 0.0},
    }
    provides = frozenset({"capsule-layers", "class-capsules", "frozen"})
    standardises_input = True

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        router: Callable[[], Router],
        channels: int = 64,
        types: int = 8,
        primary_dim: int = 8,
        class_dim: int = 16,
        leak: float = 0.01,
        rectify_primary: bool = False,
        decoder: bool = True,
    ) -> None:
        super().__init__(input_shape, num_classes)
        self.channels = in_range("channels", channels, 1, 4096)
        self.types = in_range("types", types, 1, 1024)
        in_range("primary_dim", primary_dim, 1, 256)
        in_range("class_dim", class_dim, 1, 256)
        self.leak = in_range("leak", leak, 0.0, 1.0)
        height, width = grid_after_convolutions("dr", self.input_shape[1:], *_CONVOLUTIONS)
        self.feature_grid = grid_after_convolutions("dr", self.input_shape[1:], _CONVOLUTIONS[0])
        children = types * height * width

        self.features = nn.Sequential(
            nn.Conv2d(self.input_shape[0], channels, *_CONVOLUTIONS[0]), self.rectifier()
        )
        self.primary = nn.Sequential(
            PrimaryConvolution(channels, types * primary_dim),
            self.rectifier() if rectify_primary else nn.Identity(),
        )
        # Scaled so that class capsules start equally long at any number of classes or children.
        self.weights = random_weights(
            children,
            primary_dim,
            num_classes,
            class_dim,
            deviation=0.1 * num_classes / children**0.5,
        )
        self.router = router()
        self.router.setup(num_classes, class_dim)
        self.router.setup_children(ChildLayout(primary_dim, groups=children))
        # A router that averages its votes needs larger ones than a router that sums them.
        self.gain = children / (3 * num_classes) if self.router.averages else 1.0
        if decoder:
            self.decoder = dense_decoder(num_classes * class_dim, self.input_shape)

        self.centres = {"primary": CellCentres().after(*_CONVOLUTIONS[0]).after(*_CONVOLUTIONS[1])}
        self.feature_floats = channels * self.feature_grid[0] * self.feature_grid[1]
        self.floats_per_image = 3 * self.feature_floats + 4 * children * num_classes * class_dim

    def rectifier(self) -> nn.Module:
        return nn.LeakyReLU(self.leak) if self.leak else nn.ReLU()

    def learning_rate_scales(self) -> dict[str, float]:
        """At the full rate the primary capsules saturate within a few steps: see docs/training.md.

        A network that does not standardise its input trains as published.
        """
        if self.input_statistics is None:
            return {}
        return {"primary": 0.03 * self.router.primary_rate_scale}

    @property
    def vote_sum(self) -> VoteSum | None:  # type: ignore[override]
        """Known for this trace and these layers. Anything else is left to be measured."""
        if type(self).trace is not DR.trace:
            return None
        if self.router.sums_votes is False:
            return NOT_SUMMED
        layers = [*self.features.children(), *self.primary.children()]
        plain = type(self.features) is type(self.primary) is nn.Sequential
        if self.router.sums_votes and plain and all(type(x) in _PIECEWISE_LINEAR for x in layers):
            return VoteSum(True, True, "the pixel and bias terms add up to the score")
        return None

    def trace(self, images: Tensor, frozen: bool = False) -> Trace:
        with freezing(frozen):
            images = quickest_memory_layout(self.standardised(images))
            channels = self.primary(self.features(images)).to(self.weights.dtype)
            with full_precision(images.device):
                grouped = rearrange(channels, "b (k z) h w -> b k h w z", k=self.types)
                primary = rearrange(squash(grouped.contiguous()), "b k h w z -> b z k h w")
                poses = rearrange(primary, "b z k h w -> b (k h w) z")
                below = Capsules(poses, poses.norm(dim=-1))
                votes = LinearVotes(poses * self.gain, self.weights, below.activations, below)
                routed = self.router(votes)
        couplings = routed.couplings.unflatten(-1, primary.shape[2:])
        return Trace(routed.activations, {"primary": primary}, routed.poses, {"primary": couplings})
