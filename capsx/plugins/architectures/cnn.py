"""The baseline for `backbone`: its trunk, with no capsules."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from einops import rearrange
from torch import Tensor, nn

from capsx.core import Trace, VoteSum
from capsx.plugins.architectures.on_trunk import DEFAULT_TRUNK, TINY_TRUNK, OnTrunk
from capsx.toolkit import full_precision, in_range


@dataclass
class _TraceWithLogits(Trace):
    logits: Tensor = field(kw_only=True)  #: the logarithm of a rounded score has no gradient


class CNN(OnTrunk):
    """A timm trunk with a plain head: the baseline for `backbone`.

    The head is a rectified 1 × 1 convolution as wide as `backbone`'s, a mean over the grid and a
    linear layer, as in <https://arxiv.org/abs/1512.04150>. Scores are the softmax, or a sigmoid
    for each class if images have several, and the loss is the cross-entropy. The trace has one
    layer, `features`, in which each channel is a type of one dimension, so that class activation
    maps apply.

    Args:
        channels: of the head's convolution.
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
        "compact": {"trunk": DEFAULT_TRUNK, "channels": 128},
        "paper": {"trunk": DEFAULT_TRUNK, "channels": 256},
        "tiny": {**TINY_TRUNK, "channels": 32},
    }
    provides = frozenset({"capsule-layers"})

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        channels: int = 128,
        **trunk_options: Any,
    ) -> None:
        in_range("channels", channels, 1, 4096)
        super().__init__(input_shape, num_classes, **trunk_options)
        self.features = self.projection(channels).append(nn.ReLU())
        self.classifier = nn.Linear(channels, num_classes)
        if self.trunk.centres:
            self.centres = {"features": self.trunk.centres}
        rows, columns = self.trunk.grid
        self.floats_per_image = self.trunk.floats_per_image + 3 * channels * rows * columns

    @property
    def vote_sum(self) -> VoteSum:  # type: ignore[override]
        return VoteSum(False, False, f"its scores are a {self.task.link}, not sums of votes")

    def trace_head(self, grid: Tensor) -> Trace:
        channels = self.features(grid).to(self.classifier.weight.dtype)
        with full_precision(grid.device):
            features = rearrange(channels, "b k h w -> b 1 k h w")
            logits = self.classifier(features.mean(dim=(1, 3, 4)))
        scores = self.task.probabilities(logits)
        return _TraceWithLogits(scores, {"features": features}, logits=logits)

    def loss(self, trace: Trace, images: Tensor, labels: Tensor, progress: float) -> Tensor:
        if isinstance(trace, _TraceWithLogits):
            return self.task.cross_entropy(trace.logits, labels)
        return self.task.cross_entropy(self.task.logits(trace.scores), labels)
