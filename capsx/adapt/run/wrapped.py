"""Someone else's network, as an Architecture."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from capsx.adapt.findings import Finding
from capsx.adapt.record.placing import move_whole
from capsx.adapt.record.taps import Swap, Swapping, Swaps, Tap
from capsx.adapt.run.caller import Caller
from capsx.adapt.run.decoding import WrappedDecoder
from capsx.adapt.run.freezing import RoutingTaps
from capsx.adapt.run.places import Place, Scores
from capsx.adapt.run.primary_layout import Layout
from capsx.adapt.run.routed_layers import OTHER_PATH, Elements, TappedLayers
from capsx.core import ANY_AXES, Architecture, NotApplicable, Task, Trace, input_noun
from capsx.runtime.watching import StopPass, tensors_in

Places = Sequence[Place | Elements]


class Wrapped(Architecture):
    """What `capsx.wrap` returns. `module` is its own copy of the network."""

    spatial_axes = ANY_AXES

    def __init__(self, caller: Caller, scores: Scores, findings: set[Finding]) -> None:
        super().__init__(caller.input_shape, scores.num_classes)
        self.caller = caller
        self.scores = scores
        self.task = scores.task.for_model(scores.num_classes)
        #: No task was named, and the outputs are lengths or sigmoids, which suit any.
        self.has_open_task = False
        self.findings = findings
        self.layout: Layout | None = None
        self.routing_taps = RoutingTaps()
        self.routed_layers = TappedLayers()
        self.provides: set[str] = {"class-capsules"} if scores.has_class_capsules else set()
        self.lacks: dict[str, str] = {}  #: why it lacks a capability
        self.found: dict[str, str] = {}  #: what `wrap` prints
        self.gradient_fault: str | None = None  #: why its scores have no gradient, if so
        self.baseline = self.baseline.to(caller.mean.device)

    @property
    def module(self) -> nn.Module:
        return self.caller.module

    @property
    def name(self) -> str:
        return type(self.module).__name__

    @property
    def heading(self) -> str:
        return f"{self.name}, for {input_noun(self.num_axes)}s of {self.input_shape}"

    @property
    def images_per_pass(self) -> int | None:
        """The most images that go through the network together; None if any number can."""
        if self.caller.one_at_a_time:
            return 1
        return self.caller.smallest_batch if self.caller.fixed_batch else None

    @property
    def smallest_batch(self) -> int:
        """Fewer images are padded to so many, so a smaller pass would save nothing."""
        return self.caller.smallest_batch

    def modules_by_name(self) -> dict[str, nn.Module]:
        """The modules, named as they are in the user's own network."""
        return dict(self.module.named_modules())

    def why_not(self, capability: str) -> str:
        hint = f" ({self.lacks[capability]})" if capability in self.lacks else ""
        return super().why_not(capability) + hint

    def for_data(self, data_task: Task) -> Architecture:
        if not self.has_open_task or data_task.link == self.task.link:
            return self
        decided = copy.copy(self)  # it shares the network, and the user's model stays as it was
        decided.task = data_task.for_model(self.num_classes)
        return decided

    def faults(self) -> list[Finding]:
        return [finding for finding in Finding if finding in self.findings]

    def extra_repr(self) -> str:
        return "\n".join(f"{title}: {text}" for title, text in self.found.items())

    def _apply(self, *arguments: Any, **options: Any) -> "Wrapped":
        """Torch calls this for `to`, `cuda` and `cpu`. What is not registered must follow too."""
        before = self.caller.mean.device
        super()._apply(*arguments, **options)
        device = self.caller.mean.device
        if device != before:
            move_whole(self.module, device)
            if self.layout:
                self.layout.move_to(device)
            self.routed_layers.move_to(device)
            if isinstance(self.decoder, WrappedDecoder):
                self.decoder.decoding.move_to(device)
        return self

    def forward(self, images: Tensor) -> Tensor:
        return self.read(images, [self.scores.place])[0]

    def trace(self, images: Tensor, frozen: bool = False, *, routing: bool = False) -> Trace:
        if frozen and "frozen" not in self.provides:
            raise NotApplicable(f"Cannot freeze the trace: {self.why_not('frozen')}.")
        routed = self.routed_layers if routing else TappedLayers()
        last_capsules = [self.scores.capsules] if self.scores.capsules else []
        places: list[Place | Elements] = [self.scores.place, *last_capsules, *routed.elements()]
        swaps, layers = routed.refusing_further_calls(), {}
        if self.layout is None:
            scores, *values = self.read(images, places, frozen, more_swaps=swaps)
        else:
            primary, (scores, *values) = self._read_through_primary(images, places, frozen, swaps)
            layers["primary"] = primary
        capsules = values.pop(0) if last_capsules else None
        return Trace(scores, layers, capsules, routing=routed.read(values, scores))

    def scores_without_routing(self, images: Tensor) -> Tensor:
        if "routing" not in self.provides:
            raise NotApplicable(f"Routing cannot be switched off: {self.why_not('routing')}.")
        routed = self.routed_layers
        swaps = routed.uniform() + routed.refusing_further_calls()
        return self.read(images, [self.scores.place], more_swaps=swaps)[0]

    def _read_through_primary(
        self, images: Tensor, places: Places, frozen: bool, swaps: Swaps
    ) -> tuple[Tensor, list[Tensor]]:
        """The primary capsules as one tensor, and what the network makes of that very tensor."""
        layout, found = self.layout, []
        assert layout
        (indices, real), *later_passes = self.caller.passes(len(images), self.caller.one_at_a_time)
        if later_passes or self.gradient_fault:
            # Every pass must give its part before any can go on from the whole.
            primary = self.primary(images, frozen)
            return primary, self.read(images, places, frozen, primary, swaps)

        def take_out_and_put_back(tensor: Tensor) -> Tensor:
            found.append(layout.read(tensor, len(indices))[:real])
            return layout.write(tensor, self._guard_gradient(found[0])[indices])

        swaps = [*swaps, (layout.tap, take_out_and_put_back)]
        values = self.read(images, places, frozen, more_swaps=swaps)
        return found[0], values

    def decode(self, capsules: Tensor, *classes: Tensor) -> Tensor:
        """Capsules that are not one for each class have no mask, and are decoded whole."""
        if self.decoder is not None and not self.scores.has_class_capsules:
            return self.decoder(capsules)
        return super().decode(capsules, *classes)

    def primary(self, images: Tensor, frozen: bool = False) -> Tensor:
        """The primary capsules, from passes that stop there. `read` then goes on from them."""
        layout, found = self.layout, []
        assert layout
        given, images = images, self._guard_gradient(images)
        for indices, real in self.caller.passes(len(images), self.caller.one_at_a_time):

            def stop(tensor: Tensor, count: int = len(indices), real: int = real) -> Tensor:
                found.append(layout.read(tensor, count)[:real])
                raise StopPass

            swaps = [*self._swaps(frozen), (layout.tap, stop)]
            with suppress(StopPass), Swapping(swaps, self.caller.placement):
                self.caller.call(images[indices], quickest=True)
        return self._refusing_gradient(torch.cat(found), given)

    def read(
        self,
        images: Tensor,
        places: Places,
        frozen: bool = False,
        primary: Tensor | None = None,
        more_swaps: Sequence[tuple[Tap, Swap]] = (),
    ) -> list[Tensor]:
        """What lies at each of `places`, of which the first is the scores' place.

        With `primary`, the network goes on from those capsules and not from its own.
        """
        given = [images] if primary is None else [images, primary]
        images = self._guard_gradient(images)
        if primary is not None:
            primary = self._guard_gradient(primary)
        passes = []
        for indices, real in self.caller.passes(len(images), self.caller.one_at_a_time):
            swaps = [*self._swaps(frozen), *more_swaps]
            if self.layout and primary is not None:
                put_in = partial(self.layout.write, capsules=primary[indices])
                swaps.append((self.layout.tap, put_in))
            values = self._read_pass(images[indices], places, swaps)
            passes.append([padded[:real] for padded in values])
        scores, *others = (torch.cat(parts) for parts in zip(*passes, strict=True))
        found = [self.scores.convert(scores), *others]
        if Finding.NAN_ON_BLACK in self.findings:
            found = [values.nan_to_num(0) for values in found]
        return [self._refusing_gradient(values, *given) for values in found]

    def _read_pass(self, images: Tensor, places: Places, swaps: Swaps) -> list[Tensor]:
        seen: dict[object, Tensor] = {}
        taps = {place.where for place in places if isinstance(place.where, Tap)}
        noting: Swaps = [(tap, partial(_note, seen, tap)) for tap in taps]
        swaps = self.scores.reattaching() + swaps + noting
        is_watched = swaps or self.caller.may_name_devices or not images.is_cpu
        with Swapping(swaps, self.caller.placement) if is_watched else nullcontext():
            output = self.caller.call(images, quickest=True)
        seen.update(tensors_in(output))
        if any(isinstance(place, Elements) and place.where not in seen for place in places):
            raise NotApplicable(OTHER_PATH)
        return [place.read(seen[place.where], len(images)) for place in places]

    def _swaps(self, frozen: bool) -> Swaps:
        swaps: Swaps = []
        if Finding.NAN_ON_BLACK in self.findings:
            swaps += self.routing_taps.guarding()
        if frozen:
            swaps += self.routing_taps.freezing()
        return swaps

    def _guard_gradient(self, tensor: Tensor) -> Tensor:
        """The tensor, with any NaN in the gradient that comes back to it counted as 0."""
        if self.gradient_fault:
            return tensor.detach()
        has_gradient = tensor.requires_grad and torch.is_grad_enabled()
        if Finding.NAN_ON_BLACK in self.findings and has_gradient:
            tensor = tensor.clone()
            tensor.register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))
        return tensor

    def _refusing_gradient(self, result: Tensor, *sources: Tensor) -> Tensor:
        """If the network has no gradient, whoever asks for this result's is told why."""
        if self.gradient_fault is None:
            return result
        reason = f"This needs a gradient, and {self.name} has none: {self.gradient_fault}."
        refusing: Tensor = _NoGradient.apply(f"{reason} occlusion needs none.", result, *sources)
        return refusing


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, message: str, result: Tensor, *_sources: Tensor) -> Tensor:
        context.message = message
        return result.clone()

    @staticmethod
    def backward(context: Any, *_gradients: Tensor) -> Any:
        raise NotApplicable(context.message)


def _note(seen: dict[object, Tensor], where: object, tensor: Tensor) -> Tensor:
    seen[where] = tensor
    return tensor.clone()  # later code may change it in place
