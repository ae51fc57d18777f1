"""Finds an experiment's model in a run folder by what it was trained from, whatever its file's name."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from capsx.api.models import construct
from capsx.core import Architecture
from capsx.runner.execute.provenance import (
    TrainingRecord,
    differences,
    planned_record,
    stored_record,
)
from capsx.runner.keys import key_of
from capsx.runner.plan.experiments import PlannedExperiment
from capsx.runner.plan.grid import Grid
from capsx.runner.plan.planning import Plan
from capsx.runner.results.store import Store
from capsx.runtime.atomic_files import unused_name
from capsx.runtime.tensor_files import checksum, metadata
from capsx.toolkit import Trunk
from capsx.training import checkpoint
from capsx.training.recipes import UNRECORDED_SETTINGS


@dataclass(frozen=True)
class ModelFile:
    """Where an experiment's model is stored, or will be."""

    file: str
    #: What its checkpoint records of the architecture's and the router's code.
    code: dict[str, Any]
    #: Why an earlier model of this experiment cannot be used; empty if there is none, or if it can.
    why_retrained: str = ""


@dataclass(frozen=True)
class _StoredModel:
    file: str
    record: TrainingRecord
    dataset: str
    steps: int


class StoredModels:
    """The checkpoints that were in `models/` when the run began. Only their headers are read."""

    def __init__(self, plan: Plan, store: Store) -> None:
        self._plan, self._store = plan, store
        self._records: dict[int, TrainingRecord] = {}

    def find(self, planned: PlannedExperiment) -> ModelFile:
        wanted = self._record_of(planned)
        matches = [stored for stored in self._stored if self._serves(stored, planned)]
        if matches:
            furthest = max(matches, key=lambda stored: stored.steps)
            return ModelFile(furthest.file, wanted.code)
        file = f"models/{wanted.architecture}-{key_of(asdict(wanted))}.safetensors"
        if file in self._headers:  # another model was put there
            file = f"models/{unused_name(self._store.folder / file, 'again').name}"
        return ModelFile(file, wanted.code, self._why_retrained(planned))

    def _serves(self, stored: _StoredModel, planned: PlannedExperiment) -> bool:
        """Where no digest of a trunk's file was recorded, an unchanged trunk vouches for it."""
        wanted = self._record_of(planned)
        if stored.record == wanted:
            return True
        code = dict(wanted.code)
        files = list(code.pop("files", {}))
        if files != [wanted.options.get("pretrained")]:
            return False
        if stored.record != replace(wanted, code=code):
            return False
        assert planned.training is not None
        read = self._store.read(stored.file, checkpoint.from_bytes)
        trunks = _trunk_checksums(read[0]) if read else []
        return bool(trunks) and trunks == _trunk_checksums(construct(planned.training.blueprint, 0))

    def _why_retrained(self, planned: PlannedExperiment) -> str:
        """How the most similar stored model differs, unless it serves another experiment."""
        wanted, dataset = self._record_of(planned), planned.source.training_data.name
        in_use = [
            self._record_of(other)
            for other in self._plan.experiments
            if other.training and other.source.label == planned.source.label
        ]
        similar = []
        for stored in self._stored:
            same_data = stored.dataset == dataset or stored.record.data == wanted.data
            if same_data and stored.record.architecture == wanted.architecture:
                similar.append(stored.record)
        if not similar:
            return ""
        nearest = min(similar, key=lambda one: (len(differences(one, wanted)), one not in in_use))
        return "" if nearest in in_use else "; ".join(differences(nearest, wanted))

    def _record_of(self, planned: PlannedExperiment) -> TrainingRecord:
        assert planned.training is not None
        if id(planned) not in self._records:
            code_key = self._plan.versions.of_blueprint(planned.training.blueprint)
            self._records[id(planned)] = planned_record(planned, code_key)
        return self._records[id(planned)]

    @cached_property
    def _headers(self) -> dict[str, Any]:
        return dict(_descriptions(self._store))

    @cached_property
    def _stored(self) -> list[_StoredModel]:
        """Without those that `recompute` has replaced, and those that were trained once more."""
        found = []
        for file, description in self._headers.items():
            with suppress(KeyError, TypeError):  # not a trained model
                record, history = stored_record(description), description["training"]
                if ".earlier-" not in file and "earlier" not in history:
                    found.append(_StoredModel(file, record, history["dataset"], history["step"]))
        return found


def _trunk_checksums(model: Architecture) -> list[str]:
    return [checksum(part.state_dict()) for part in model.modules() if isinstance(part, Trunk)]


def with_folders_defaults(grid: Grid, store: Store) -> Grid:
    """A run that began before a training setting existed goes on without it, unless asked.

    This holds for every model of the folder, so that an added seed compares with the old ones.
    """
    unrecorded: set[str] = set()
    for _, description in _descriptions(store):
        with suppress(KeyError, TypeError):
            unrecorded |= UNRECORDED_SETTINGS.keys() - description["training"]["settings"]
    kept = {name: UNRECORDED_SETTINGS[name] for name in sorted(unrecorded - grid.train.keys())}
    if kept:
        logging.getLogger("capsx").warning(
            "%s has models from an earlier capsx, so its training settings include %s. "
            "A new folder gets the present defaults.",
            store.folder,
            ", ".join(f"{name} = {json.dumps(value)}" for name, value in kept.items()),
        )
    return replace(grid, train={**kept, **grid.train})


def _descriptions(store: Store) -> Iterator[tuple[str, Any]]:
    """Each checkpoint's file and header. A damaged one is reported if an experiment needs it."""
    for path in sorted(store.folder.glob("models/*.safetensors")):
        try:
            with path.open("rb") as opened:
                description = json.loads(metadata(opened)["capsx"])
        except (OSError, ValueError, KeyError, TypeError):
            continue
        yield f"models/{path.name}", description
