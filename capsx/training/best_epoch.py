"""The weights of the epoch that did best on the validation images."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from capsx.core import Architecture

_PREFIX = "best/"


class BestEpoch:
    """Keeps a copy of them while training goes on, and the number in `history["best_epoch"]`."""

    def __init__(self, model: Architecture) -> None:
        self._model = model
        self._weights: dict[str, Tensor] = {}

    def consider_last_epoch(self) -> None:
        rows = self._model.history["epochs"]
        if max(rows, key=_merit) is not rows[-1]:
            return
        self._model.history["best_epoch"] = rows[-1]["epoch"]
        frozen = {name for name, each in self._model.named_parameters() if not each.requires_grad}
        self._weights = {
            name: value.to("cpu", copy=True)
            for name, value in self._model.state_dict().items()
            if name not in frozen
        }

    def restore(self) -> None:
        """Give the model those weights, and drop the copy."""
        self._model.load_state_dict({**self._model.state_dict(), **self._weights})
        self._weights = {}

    def named_state(self) -> dict[str, Tensor]:
        return {_PREFIX + name: value for name, value in self._weights.items()}

    def take_from(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Keep what `named_state` put among these tensors, and return the others."""
        own = [key for key in state if key.startswith(_PREFIX)]
        self._weights = {key.removeprefix(_PREFIX): state[key] for key in own}
        return {key: value for key, value in state.items() if not key.startswith(_PREFIX)}


def _merit(row: Mapping[str, Any]) -> tuple[float, float]:
    """On few images, epochs often tie in accuracy. The lower loss then wins."""
    return row["validation_balanced_accuracy"], -row["validation_margin_loss"]
