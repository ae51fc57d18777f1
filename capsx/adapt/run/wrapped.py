"""Someone else's network, as an Architecture."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor, nn

from capsx.adapt.detect.outputs import Place, Scores
from capsx.adapt.findings import FAULTS, Finding, Findings
from capsx.adapt.record.graph import tensors_in
from capsx.adapt.record.taps import Swapping, Tap
from capsx.adapt.run.decoding import Decoding
from capsx.adapt.run.holding import Holding, Swaps
from capsx.adapt.run.layout import Layout
from capsx.adapt.run.runner import Runner
from capsx.core import Architecture, NotApplicable, Trace


class _Reached(BaseException):
    """Ends a forward pass once the wanted layer is known."""


class Wrapped(Architecture):
    """What `capsx.wrap` returns. `module` is its own copy of the network."""

    def __init__(self, runner: Runner, scores: Scores, findings: Findings) -> None:
        super().__init__(runner.input_shape, scores.place.sizes[0])
        self.runner, self.findings = runner, findings
        self.scores = Scores(
            scores.place, scores.kind, None, scores.capsules
        )  # without the recording
        self.layout: Layout | None = None
        self.holding = Holding()
        self.provides: set[str] = {"class-capsules"} if scores.capsules else set()
        self.lacks: dict[str, str] = {}  #: why it lacks a capability
        self.found: dict[str, str] = {}  #: what `wrap` prints

    @property
    def module(self) -> nn.Module:
        return self.runner.module

    @property
    def name(self) -> str:
        return type(self.module).__name__

    def why_not(self, capability: str) -> str:
        hint = f" ({self.lacks[capability]})" if capability in self.lacks else ""
        return super().why_not(capability) + hint

    def faults(self) -> list[Finding]:
        return [finding for finding in FAULTS if finding in self.findings]

    def extra_repr(self) -> str:
        return "\n".join(f"{title}: {text}" for title, text in self.found.items())

    def forward(self, images: Tensor) -> Tensor:
        return self.read(images, [self.scores.place])[0]

    def trace(self, images: Tensor, frozen: bool = False) -> Trace:
        if frozen and "frozen" not in self.provides:
            raise NotApplicable(f"Cannot freeze the trace: {self.why_not('frozen')}.")
        primary = self.primary(images, frozen) if self.layout else None
        places = [self.scores.place, *filter(None, [self.scores.capsules])]
        scores, *capsules = self.read(images, places, frozen, primary)
        return Trace(
            scores, {} if primary is None else {"primary": primary}, next(iter(capsules), None)
        )

    def primary(self, images: Tensor, frozen: bool = False) -> Tensor:
        """The primary capsules, from passes that stop there. `read` then goes on from them."""
        layout, found = self.layout, []
        assert layout
        images = self._safe(images)
        for indices, real in self.runner.groups(len(images), self.runner.alone):

            def stop(tensor: Tensor, count: int = len(indices), real: int = real) -> Tensor:
                found.append(layout.read(tensor, count)[:real])
                raise _Reached

            with suppress(_Reached), Swapping([*self._swaps(frozen), (layout.tap, stop)]):
                self.runner.call(images[indices])
        return torch.cat(found)

    def read(
        self,
        images: Tensor,
        places: Sequence[Place],
        frozen: bool = False,
        primary: Tensor | None = None,
    ) -> list[Tensor]:
        """The scores, which are the first of `places`, and the others."""
        images, primary = self._safe(images), None if primary is None else self._safe(primary)
        passes = []
        for indices, real in self.runner.groups(len(images), self.runner.alone):
            swaps, seen = self._swaps(frozen), dict[object, Tensor]()
            if self.layout and primary is not None:
                swaps.append(
                    (self.layout.tap, partial(self.layout.write, capsules=primary[indices]))
                )
            swaps += [
                (p.where, partial(_note, seen, p.where)) for p in places if isinstance(p.where, Tap)
            ]
            given = images[indices]
            with Swapping(swaps):
                output = self.runner.call(given)
            seen.update(tensors_in(output))
            passes.append([place.read(seen[place.where], len(indices))[:real] for place in places])
        scores, *others = (torch.cat(parts) for parts in zip(*passes, strict=True))
        found = [self.scores.convert(scores), *others]
        return (
            [values.nan_to_num(0) for values in found]
            if Finding.NAN_ON_BLACK in self.findings
            else found
        )

    def _swaps(self, frozen: bool) -> Swaps:
        guards = self.holding.guarding() if Finding.NAN_ON_BLACK in self.findings else []
        return [*guards, *(self.holding.freezing() if frozen else [])]

    def _safe(self, tensor: Tensor) -> Tensor:
        """The tensor, with any NaN in the gradient that comes back to it counted as 0."""
        if (
            Finding.NAN_ON_BLACK in self.findings
            and tensor.requires_grad
            and torch.is_grad_enabled()
        ):
            tensor = tensor.clone()
            tensor.register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))
        return tensor


def _note(seen: dict[object, Tensor], where: object, tensor: Tensor) -> Tensor:
    seen[where] = tensor
    return tensor.clone()  # later code may change it in place


class WrappedDecoder(nn.Module):
    def __init__(self, runner: Runner, decoding: Decoding) -> None:
        super().__init__()
        self.decoding, self._runner = (
            decoding,
            [runner],
        )  # in a list, or it would be a submodule twice

    def forward(self, capsules: Tensor) -> Tensor:
        (runner,) = self._runner
        groups = runner.groups(len(capsules), alone=False)
        pixels = torch.cat(
            [self.decoding.decode(runner, capsules[indices])[:real] for indices, real in groups]
        )
        images = pixels.reshape(-1, *runner.input_shape)
        return (
            images if self.decoding.ends_in_sigmoid else images * runner.std + runner.mean
        ).clamp(0, 1)
