"""Whether a network copes with images that are laid out channels last."""

import torch
from torch import Tensor

from capsx.adapt.detect.recording import agree
from capsx.adapt.run.wrapped import Wrapped
from capsx.runtime.pass_size import has_large_images
from capsx.runtime.seeding import seeded

_TOLERANCE = 1e-4


def detect_memory_layout(model: Wrapped, images: Tensor) -> None:
    """Channels last, where a CPU convolves fastest, if nothing that capsx reads then changes."""
    if model.device.type != "cpu" or model.num_axes != 2 or not has_large_images(model):
        return
    expected = _results(model, images[:2])
    model.caller.takes_channels_last = True
    try:
        pairs = zip(_results(model, images[:2]), expected, strict=True)
        model.caller.takes_channels_last = all(agree(*pair, _TOLERANCE) for pair in pairs)
    except Exception:  # the network's own code may refuse that layout in any way
        model.caller.takes_channels_last = False


def _results(model: Wrapped, images: Tensor) -> list[Tensor]:
    with torch.no_grad(), seeded(0, model.device):
        trace = model.trace(images)
    capsules = [] if trace.capsules is None else [trace.capsules]
    return [trace.scores, *capsules, *trace.layers.values()]
