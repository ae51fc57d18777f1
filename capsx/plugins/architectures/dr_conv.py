"""`dr` with a deeper trunk."""

from typing import Any

from torch import nn

from capsx.plugins.architectures.dr import DR


class DRConv(DR):
    """`dr` with three more convolutions before the primary capsules (the Caps-CAM paper).

    The paper gives no sizes. Ours are 3 × 3, keep the width and the grid, and have `dr`'s rectifier.
    The options and errors are those of `dr`.

    Paper: "Visual Explanations for Capsule Networks" (anonymous, under review).
    """

    presets = {**DR.presets, "compact": {**DR.presets["compact"], "channels": 32}}
    standardises_input = True

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for _ in range(3):
            convolution = nn.Conv2d(self.channels, self.channels, 3, padding=1)
            # Start near the identity, so that the added depth does not slow the first epochs.
            convolution.weight.data.diagonal(dim1=0, dim2=1)[1, 1] += 1
            self.features.extend([convolution, self.rectifier()])
        self.floats_per_image += 6 * self.feature_floats
