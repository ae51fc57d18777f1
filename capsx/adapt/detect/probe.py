"""The images on which a module is recorded."""

import torch
from torch import Tensor, nn

from capsx.adapt.detect.habits.devices import refuse_if_it_needs_cuda
from capsx.adapt.record.placing import Placing
from capsx.adapt.run.caller import Caller
from capsx.adapt.run.labels import label_forms
from capsx.core import CapsxError
from capsx.core.errors import describe

_PROBE_BATCHES = (3, 5, 7, 11, 13)


class WrongExample(CapsxError):
    """The module does not run on images of this shape."""


def make_probe(caller: Caller, example: Tensor, classes: int | None) -> Tensor:
    """Distinct images on which the module runs. The caller is left with labels that it takes.

    The batch size differs from the weights' dimensions, so the batch axis can be told apart. If the
    module refuses that size, the example's own is tried.
    """
    sizes = {size for parameter in caller.parameters() for size in parameter.shape}
    taken = {*_axis_sizes(caller), classes}
    count = next((n for n in _PROBE_BATCHES if n not in taken), _PROBE_BATCHES[-1])
    class_counts = [classes] if classes else sorted(size for size in sizes if 1 < size <= 1000)
    errors = []
    for number in dict.fromkeys([count, len(example)]):
        # The noise keeps repeated or blank examples apart, and their capsules off zero.
        repeated = example[torch.arange(number) % len(example)]
        images = repeated.lerp(torch.rand(repeated.shape).to(repeated), 0.2)
        for labels in label_forms(caller.module, class_counts):
            caller.labels = labels
            try:
                with torch.no_grad(), Placing(caller.placement):
                    caller.call(images)
                return images
            except Exception as error:
                refuse_if_it_needs_cuda(error)
                errors.append(error)
    telling = next((error for error in errors if not isinstance(error, TypeError)), errors[0])
    raise WrongExample(
        f"The module does not run on example images of shape {caller.input_shape}: {describe(telling)}"
    ) from telling


def _axis_sizes(network: nn.Module) -> set[int]:
    """The weights' dimensions that may be axes of what they compute, which a kernel's are not."""
    sizes: set[int] = set()
    for part in network.modules():
        for parameter in part.parameters(recurse=False):
            sizes.update(parameter.shape[:1] if isinstance(part, nn.Conv2d) else parameter.shape)
    return sizes
