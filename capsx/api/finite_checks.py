"""Checks for NaN that make the host wait for a device once, however many there are."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor


class FiniteChecks:
    """One batch's checks. Those of CPU tensors cost no wait, and are made at once."""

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
