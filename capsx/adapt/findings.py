"""What `wrap` noticed about a model, and what each thing means for explanations."""

from enum import Enum


class Finding(Enum):
    """A common bug: the title of its check, and what it means if it is found."""

    BATCH_DEPENDENCE = (
        "batch dependence",
        "An image's scores depend on the other images in its batch, as when routing logits are "
        "averaged over the batch. capsx runs each image alone, so maps are right but slower.",
    )
    LOST_BATCH_AXIS = (
        "lost batch axis",
        "The model fails or changes shape on a single image, as after a bare squeeze(). capsx "
        "runs a single image twice over, so maps are right.",
    )
    FIXED_BATCH = (
        "fixed batch size",
        "The model works, or can be followed, at one batch size only. capsx pads every batch to "
        "that size, so maps are right but may be slower.",
    )
    NAN_ON_BLACK = (
        "NaN on a black image",
        "Scores or gradients are NaN on a black image, as when squash divides by zero. Masking "
        "makes such images, so capsx keeps squash away from zero and counts any other NaN as 0.",
    )
    SCRAMBLED = (
        "capsules scrambled across pixels",
        "The numbers that are squashed together, or that make one vote, come from different cells "
        "of the grid, as after view(B, -1, 8) with no permute, so they have no place in the image. "
        "Class activation maps use the capsules from before that, or else neighbouring channels of "
        "the convolution's output (layer= and layout= choose otherwise).",
    )
    SOFTMAXED = (
        "scores already softmaxed",
        "The output is a softmax of the capsule lengths or activations, which squeezes every score "
        "towards 1 / classes. capsx explains them as they are before it; the paper protocol "
        "applies the softmax once.",
    )
    SQUASH_AXIS = (
        "squash over the wrong axis",
        "A squash runs across capsules and not within each, so their lengths are no "
        "probabilities. The capsules were taken as the votes read them, and maps are right.",
    )
    SOFTMAX_AXIS = (
        "routing softmax over children",
        "The couplings are a softmax over children and not over parents. Maps explain the model "
        "as it is, but its capsules do not choose between classes as routing intends.",
    )
    UNREPEATABLE = (
        "scores change between calls",
        "The same images give other scores the second time, even in eval mode, as with random or "
        "remembered routing logits. Maps and metrics will be noisy and depend on the batch.",
    )

    def __init__(self, title: str, meaning: str) -> None:
        self.title = title
        self.meaning = meaning
