"""Tasks whose failure is stored as an outcome, and stops no other work."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from capsx import registry
from capsx.core import CapsxError, CapsxWarning, NotApplicable
from capsx.core.errors import describe
from capsx.runner.execute.tasks import ModelTask
from capsx.runner.results.manifest import FAILED, NOT_APPLICABLE, OK
from capsx.runner.results.records import Record
from capsx.runtime.devices import clock


@dataclass(kw_only=True, eq=False)
class OutcomeTask(ModelTask):
    @abstractmethod
    def files(self) -> list[str]: ...

    @abstractmethod
    def outcome_keys(self) -> list[str]:
        """Each of its files gets an outcome under each of these."""

    def records(self) -> dict[str, Record]:
        """What each file holds so far."""
        return {file: Record.from_bytes(self.stored.get(file)) for file in self.files()}


def guarded(
    plugin: registry.Plugin | str, work: Callable[[], dict[str, Tensor]], device: torch.device
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The work's tensors and its outcome, which gives the reason if there are none."""
    tensors: dict[str, Tensor] = {}
    outcome: dict[str, Any]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CapsxWarning)
        try:
            started = clock(device)
            tensors = work()
            outcome = {"status": OK, "seconds": clock(device) - started}
        except NotApplicable as error:
            outcome = {"status": NOT_APPLICABLE, "reason": describe(error)}
        except CapsxError as error:
            outcome = {"status": FAILED, "reason": describe(error)}
        except (Exception, SystemExit) as error:
            outcome = {"status": FAILED, "reason": f"The {plugin} failed: {describe(error)}"}
    notes = {str(warning.message) for warning in caught if warning.category is CapsxWarning}
    return tensors, {**outcome, "warnings": sorted(notes)}
