"""Models whose answers follow a rule that a test can work out by hand."""

import torch

from capsx.core import Architecture, Trace


class Rule(Architecture):
    """Predicts `rule(images)`, a class for each image."""

    def __init__(self, rule, input_shape=(1, 28, 28), classes=("a", "b")):
        super().__init__(input_shape, len(classes))
        self.rule, self.classes = rule, list(classes)

    def trace(self, images, frozen=False):
        return Trace(torch.eye(self.num_classes)[self.rule(images).long()])
