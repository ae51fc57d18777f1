"""Letting a module settle what its example is: (4, 1, 28) may be an image or four signals."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from torch import nn

from capsx.adapt.detect.probe import Probe, WrongExample, convolutions_in, make_probe
from capsx.adapt.examples import Examples
from capsx.adapt.run.caller import Caller
from capsx.core import CapsxError, input_noun


class Fit(NamedTuple):
    """A reading of the example on which the module runs."""

    examples: Examples
    caller: Caller
    probe: Probe

    @property
    def has_the_convolutions_axes(self) -> bool:
        return self.probe.convolved_axes == self.caller.num_axes

    @property
    def is_sound(self) -> bool:
        """Whether the module took the batch for a batch, and the channels for channels."""
        if self.probe.is_taken_for_one_input or not self.probe.keeps_batch:
            return False
        if self.caller.num_axes == 2:
            return True
        channels, *size = self.caller.input_shape
        given = self.probe.convolved_shape[1:]
        if self.caller.channels != "first":
            return given[:1] == (channels,) and self.has_the_convolutions_axes
        return given == (channels, *size) or given != (size[-1], channels, *size[:-1])


def best_fit(
    module: nn.Module,
    ways: Iterable[Examples],
    caller_of: Callable[[Examples], Caller],
    classes: int | None,
) -> Fit:
    """Images if the example is plainly that; else the reading with the first convolution's axes."""
    fits: list[Fit] = []
    failures: list[tuple[int, CapsxError]] = []
    for number, examples in enumerate(ways):
        caller = None
        try:
            caller = caller_of(examples)  # mean= may have the channels of another reading
            probe = make_probe(caller, examples.images.to(caller.mean.device), classes)
        except CapsxError as error:
            if caller and not isinstance(error, WrongExample):
                raise
            failures.append((examples.images.ndim - 2, error))
            continue
        fit = Fit(examples, caller, probe)
        are_images = number == 0 and caller.num_axes == 2 and not examples.fault
        if fit.is_sound and (are_images or fit.has_the_convolutions_axes):
            return _usable(fit)
        fits.append(fit)
    # A network of images may run them one by one, or lose the axis of a batch of one.
    of_images = [
        fit
        for fit in fits
        if fit.caller.num_axes == 2
        and (fit.has_the_convolutions_axes or not fit.probe.is_taken_for_one_input)
    ]
    for fit in [*(fit for fit in fits if fit.is_sound), *of_images]:
        return _usable(fit)
    raise _telling_error(module, failures, fits)


def _usable(fit: Fit) -> Fit:
    fault = fit.examples.fault
    if fault and fit.caller.num_axes == 2 and not fit.has_the_convolutions_axes:
        raise CapsxError(f"{fault} If they are signals or volumes, give spatial_axes=1 or 3.")
    if fault:
        raise fault
    return fit


def _telling_error(
    module: nn.Module, failures: list[tuple[int, CapsxError]], fits: list[Fit]
) -> CapsxError:
    """That of the reading which has the axes of the module's first convolution, or of the first."""
    if not failures:
        return WrongExample(
            f"The module runs on {input_noun(fits[0].caller.num_axes)}s of shape "
            f"{fits[0].caller.input_shape}, but does not take them for a batch of those. Give "
            "example= as the batch that it takes."
        )
    axes = next((len(each.kernel_size) for each in convolutions_in(module).values()), 2)
    _, first_error = failures[0]
    error = next((error for count, error in failures if count == axes), None)
    if error or axes == 2 or not isinstance(first_error, WrongExample):
        return error or first_error
    return WrongExample(
        f"{first_error} It starts with a {axes}-D convolution, so it may take {input_noun(axes)}s. "
        "Give example= in their shape."
    )
