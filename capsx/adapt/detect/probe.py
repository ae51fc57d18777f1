"""The inputs on which a module is recorded, and what a pass shows of how well they suit it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from capsx.adapt.detect.habits.devices import refuse_if_it_needs_cuda
from capsx.adapt.record.placing import Placing
from capsx.adapt.run.caller import Caller, label_forms
from capsx.core import CapsxError, input_noun
from capsx.core.errors import describe
from capsx.runtime.watching import ModuleCall, tensors_in, watching_modules

_PROBE_BATCHES = (3, 5, 7, 11, 13)
Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d


class Probe(NamedTuple):
    images: Tensor
    #: The first convolution's number of axes and the shape that it was given, if one was run.
    convolved_axes: int | None
    convolved_shape: tuple[int, ...]
    keeps_batch: bool  #: whether its output is for as many inputs as it was given

    @property
    def is_taken_for_one_input(self) -> bool:
        """A convolution also runs with no batch axis, so it accepts a batch of one axis too few."""
        return len(self.convolved_shape) - 1 == self.convolved_axes


class WrongExample(CapsxError):
    """The module does not run on images of this shape."""


def make_probe(caller: Caller, example: Tensor, classes: int | None) -> Probe:
    """Distinct images on which the module runs. The caller is left with labels that it takes.

    The batch size differs from the weights' dimensions, so the batch axis can be told apart. If the
    module refuses that size, the example's own is tried.
    """
    sizes = {size for parameter in caller.parameters() for size in parameter.shape}
    taken = {*_axis_sizes(caller), classes}
    count = next((n for n in _PROBE_BATCHES if n not in taken), _PROBE_BATCHES[-1])
    widths = sorted(size for size in sizes if 1 < size <= 1000)
    # A capsule for the background has no label.
    widths += [size - 1 for size in widths if size > 2 and size - 1 not in sizes]
    class_counts = [classes] if classes else widths
    errors = []
    for number in dict.fromkeys([count, len(example)]):
        # The noise keeps repeated or blank examples apart, and their capsules off zero.
        repeated = example[torch.arange(number) % len(example)]
        images = repeated.lerp(_noise_like(repeated), 0.2)
        for labels in label_forms(caller.module, class_counts):
            caller.labels = labels
            try:
                return _watched_pass(caller, images)
            except Exception as error:
                refuse_if_it_needs_cuda(error)
                errors.append(error)
    telling = next((error for error in errors if not isinstance(error, TypeError)), errors[0])
    advice = ""
    if caller.labels.form != "absent":
        advice = (
            " If forward needs one-hot labels, give classes= with a name for each of their columns."
        )
    raise WrongExample(
        f"The module does not run on example {input_noun(caller.num_axes)}s of shape "
        f"{caller.input_shape}: {describe(telling).rstrip('.')}.{advice}"
    ) from telling


def convolutions_in(module: nn.Module) -> dict[str, Convolution]:
    return {name: part for name, part in module.named_modules() if isinstance(part, Convolution)}


def _noise_like(inputs: Tensor) -> Tensor:
    """In the inputs' range. That of signals and volumes may be microvolts or thousands."""
    noise = torch.rand(inputs.shape).to(inputs)
    low, high = inputs.aminmax()
    return noise if inputs.ndim == 4 or low == high else low + (high - low) * noise


def _watched_pass(caller: Caller, images: Tensor) -> Probe:
    convolved: list[tuple[int | None, tuple[int, ...]]] = []

    def note(call: ModuleCall) -> None:
        if call.args:
            convolved.append((len(call.module.kernel_size), tuple(call.args[0].shape)))

    with (
        watching_modules(convolutions_in(caller.module), on_start=note),
        torch.no_grad(),
        Placing(caller.placement),
    ):
        output = caller.call(images)
    axes, shape = convolved[0] if convolved else (None, ())
    outputs = [tensor.shape for _, tensor in tensors_in(output)]
    # After view(-1, C, L), a batch of a wrong shape goes on as a larger one.
    has_grown = any(own and own[:1] == shape[:1] and own[0] > len(images) for own in outputs)
    return Probe(images, axes, shape, any(len(images) in own for own in outputs) and not has_grown)


def _axis_sizes(caller: Caller) -> set[int]:
    """The weights' dimensions that may be axes of what they compute, which a kernel's are not."""
    sizes: set[int] = set()
    for part in caller.modules():
        has_kernel = isinstance(part, Convolution) and len(part.kernel_size) == caller.num_axes
        for parameter in part.parameters(recurse=False):
            sizes.update(parameter.shape[:1] if has_kernel else parameter.shape)
    return sizes
