"""The checks around a call of an explainer or a metric."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from capsx import registry
from capsx.core import Architecture, CapsxError, NotApplicable, PluginError
from capsx.core.options import Spec
from capsx.core.origins import origin, plugins_sentence
from capsx.runtime.modes import evaluating

BATCH_SIZE = 64
LARGEST_BATCH_SIZE = 2**20
#: What a metric may require of the call, and not of the model.
_OF_THE_CALL = {
    "masks": "it needs true masks (masks=, or a data set that has them)",
    "explainer": "it runs the explainer again, so it needs the result of capsx.explain, not maps",
}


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
    missing = sorted(set(plugin.requires) - model.capabilities - at_hand)
    if not missing:
        return None
    return _OF_THE_CALL.get(missing[0]) or model.why_not(missing[0])


def require(name: str, plugin: Any, model: Architecture, at_hand: set[str]) -> None:
    if reason := unmet_need(plugin, model, at_hand):
        raise NotApplicable(f"{name} is not applicable: {reason}.")


@torch.no_grad()
def class_scores(
    model: Architecture, images: Tensor, run: Callable[..., Tensor] = operator.call
) -> Tensor:
    return checked_scores(run(model, images), model, len(images))


def checked_scores(scores: Tensor, model: Architecture, count: int) -> Tensor:
    if scores.shape != (count, model.num_classes):
        fault = f"of shape {tuple(scores.shape)}, not {(count, model.num_classes)}"
    elif not scores.isfinite().all():
        fault = "NaN or infinite"
    else:
        return scores
    raise CapsxError(
        f"The model's scores are {fault}.{plugins_sentence(model)} Try `capsx doctor MODEL`."
    )


def predict(model: Architecture, images: Tensor, batch_size: int = BATCH_SIZE) -> Tensor:
    """Class scores in eval mode, on the CPU."""
    with evaluating(model) as ready:
        scores = [class_scores(ready, part.to(ready.device)) for part in images.split(batch_size)]
        return torch.cat(scores).cpu()


def checked_output(value: Any, shape: tuple[int | None, ...], plugin: Any, what: str) -> Tensor:
    """A plugin's output as finite float32, or an error that names its package."""
    if not isinstance(value, Tensor):
        fault = f"a {type(value).__name__} as its {what}, not a tensor"
    elif value.ndim != len(shape) or any(
        wanted not in (None, side) for wanted, side in zip(shape, value.shape, strict=True)
    ):
        expected = str(shape).replace("None", "any")
        fault = f"{what} of shape {tuple(value.shape)}; expected {expected}"
    elif not value.float().isfinite().all():
        fault = f"{what} with NaN or infinite values"
    else:
        return value.detach().float()
    raise PluginError(f"The {origin(type(plugin))} returned {fault}.")
