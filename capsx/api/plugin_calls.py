"""The checks around a call of an explainer or a metric."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from capsx import registry
from capsx.core import Architecture, CapsxError, NotApplicable, PluginError
from capsx.core.axes import unfit_axes
from capsx.core.options import Spec
from capsx.core.origins import origin, plugins_sentence

#: What a metric may require of the call, and not of the model.
_OF_THE_CALL = {
    "masks": "it needs true masks (masks=, or a data set that has them)",
    "explainer": "it runs the explainer again, so it needs the result of capsx.explain, not maps",
}


class FiniteChecks:
    """One batch's checks for NaN, which wait for a device once. On a CPU each is made at once."""

    def __init__(self) -> None:
        self._verdicts: list[Tensor] = []
        self._errors: list[Callable[[], Exception]] = []

    def add(self, values: Tensor, error: Callable[[], Exception]) -> None:
        verdict = values.isfinite().all()
        if verdict.device.type != "cpu":
            self._verdicts.append(verdict)
            self._errors.append(error)
        elif not verdict:
            raise error()

    def settle(self) -> None:
        """Raise the error of the first check that failed."""
        if self._verdicts:
            self._raise_first(torch.stack(self._verdicts))

    def deliver(self, results: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
        """Settle the checks and move the results, float32 values or class indices, to `device`."""
        away = {name: values for name, values in results.items() if values.device != device}
        if device.type != "cpu" or not away or not self._verdicts:
            self.settle()
            return {name: values.to(device) for name, values in results.items()}
        # One copy carries everything. Float32 holds every class index exactly.
        parts = [torch.stack(self._verdicts), *away.values()]
        packed = torch.cat([part.flatten().float() for part in parts]).cpu()
        verdicts, *pieces = packed.split([part.numel() for part in parts])
        self._raise_first(verdicts)
        arrived = {
            name: piece.reshape(sent.shape).to(sent.dtype)
            for (name, sent), piece in zip(away.items(), pieces, strict=True)
        }
        return {**results, **arrived}

    def _raise_first(self, verdicts: Tensor) -> None:
        for passed, error in zip(verdicts.tolist(), self._errors, strict=True):
            if not passed:
                raise error()


def resolve(kind: str, plugin: Any, base: type, options: dict[str, Any]) -> tuple[Any, str]:
    """An instance and its name, from a name with options or from a ready instance."""
    if not isinstance(plugin, base):
        spec = Spec.parse(plugin, **options)
        return registry.create(kind, spec), str(spec)
    if options:
        raise CapsxError(f"Give {', '.join(options)} to {type(plugin).__name__}'s constructor.")
    return plugin, type(plugin).__name__


def unmet_need(plugin: Any, model: Architecture, at_hand: set[str]) -> str | None:
    """Why this plugin cannot run here, if it cannot."""
    if reason := unfit_axes(plugin.spatial_axes, model.num_axes):
        return reason
    if missing := set(plugin.requires) - model.capabilities - at_hand:
        return _OF_THE_CALL.get(min(missing)) or model.why_not(min(missing))
    return None


def require(name: str, plugin: Any, model: Architecture, at_hand: set[str]) -> None:
    if reason := unmet_need(plugin, model, at_hand):
        raise NotApplicable(f"{name} is not applicable: {reason}.")


def checked_scores(
    scores: Tensor, model: Architecture, count: int, checks: FiniteChecks | None = None
) -> Tensor:
    """The scores, or an error. With `checks`, the search for NaN joins those and may come later."""

    def error(fault: str) -> CapsxError:
        return CapsxError(
            f"The model's scores are {fault}.{plugins_sentence(model)} Try `capsx doctor MODEL`."
        )

    if scores.shape != (count, model.num_classes):
        raise error(f"of shape {tuple(scores.shape)}, not {(count, model.num_classes)}")
    _check_finite(scores, lambda: error("NaN or infinite"), checks)
    return scores


def checked_output(
    value: Any,
    shape: tuple[int | None, ...],
    plugin: Any,
    what: str,
    checks: FiniteChecks | None = None,
) -> Tensor:
    """A plugin's output as finite float32, or an error that names its package."""

    def error(fault: str) -> PluginError:
        return PluginError(f"The {origin(type(plugin))} returned {fault}.")

    if not isinstance(value, Tensor):
        raise error(f"a {type(value).__name__} as its {what}, not a tensor")
    if value.ndim != len(shape) or any(
        wanted not in (None, side) for wanted, side in zip(shape, value.shape, strict=True)
    ):
        expected = str(shape).replace("None", "any")
        raise error(f"{what} of shape {tuple(value.shape)}; expected {expected}")
    floats = value.detach().float()
    _check_finite(floats, lambda: error(f"{what} with NaN or infinite values"), checks)
    return floats


def _check_finite(
    values: Tensor, error: Callable[[], Exception], checks: FiniteChecks | None
) -> None:
    if checks is not None:
        checks.add(values, error)
    elif not values.isfinite().all():
        raise error()
