"""What `backbone` and `cnn` share, so that they differ in their heads alone."""

from collections.abc import Sequence

from torch import Tensor, nn

from capsx.core import Architecture, Trace, freezing
from capsx.toolkit import Trunk, in_range

DEFAULT_TRUNK = "resnet18.a1_in1k"
#: For tests: a very small trunk, and nothing to download.
TINY_TRUNK = {"trunk": "test_resnet", "pretrained": False}


class OnTrunk(Architecture):
    """A head on a timm network. A subclass defines `trace_head`."""

    needs_pretrained_weights = True
    recipe_changes = {"compact": {"epochs": 20, "batch_size": 32, "lr": 3e-3}}

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        trunk: str = DEFAULT_TRUNK,
        pretrained: bool | str = True,
        frozen: bool | int | None = None,
        trunk_rate: float = 0.03,
        dropout: float = 0.3,
    ) -> None:
        super().__init__(input_shape, num_classes)
        in_range("trunk_rate", trunk_rate, 1e-6, 1.0)
        is_pretrained = pretrained is not False
        frozen = is_pretrained if frozen is None else frozen
        self.trunk = Trunk(trunk, self.input_shape, pretrained, frozen)
        # Without this, a head learns a few hundred images by heart.
        self.dropout = nn.Dropout2d(in_range("dropout", dropout, 0.0, 0.9))
        self._rate_scales = {"trunk": trunk_rate} if is_pretrained and frozen is not True else {}

    def projection(self, channels: int) -> nn.Sequential:
        """A 1 × 1 convolution of the trunk's grid. Its batch norm suits any trunk's scale."""
        return nn.Sequential(
            nn.Conv2d(self.trunk.channels, channels, 1, bias=False), nn.BatchNorm2d(channels)
        )

    def trace_head(self, grid: Tensor) -> Trace:
        """The rest of the network, from the trunk's (B, channels, H, W) grid."""
        raise NotImplementedError(f"{type(self).__name__} must define trace_head(grid)")

    def trace(self, images: Tensor, frozen: bool = False) -> Trace:
        with freezing(frozen):
            return self.trace_head(self.dropout(self.trunk(images)))

    def fixed_features(self, images: Tensor) -> Tensor | None:
        return self.trunk.fixed_features(images)

    def trace_features(self, features: Tensor) -> Trace:
        return self.trace_head(self.dropout(self.trunk.finish(features)))

    def learning_rate_scales(self) -> dict[str, float]:
        return dict(self._rate_scales)
