"""Data sets in the form in which they travel, so that a worker needs none of the driver's folders."""

import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from capsx.core import CapsxError, Dataset
from capsx.core.errors import describe
from capsx.data.file_dataset import FileDataset
from capsx.runner.execute.ray_files import DriversFiles, FileServer, remove_copies, stamp_of
from capsx.runner.execute.ray_pools import live_nodes, on_node, pinned_to

#: How long the end of a run waits for the nodes to delete their copies.
_CLEANING_SECONDS = 60
_FILES_AT_ONCE = 8


@dataclass(frozen=True)
class OpenedSplit:
    """Stands in for the function that opens another split: with that split, or with its error."""

    data: Dataset | None = None
    error: str = ""

    def __call__(self) -> Dataset:
        if self.data is None:
            raise CapsxError(self.error)
        return self.data


class TravellingData:
    """The driver's side, for one run."""

    def __init__(self, ray: Any) -> None:
        self._ray, self._run = ray, uuid.uuid4().hex
        self._server: Any = None
        self._stamp_of = cache(stamp_of)
        #: By the `id` of the function, which is kept so that no other takes that number.
        self._opened: dict[int, tuple[Callable[[], Dataset], OpenedSplit]] = {}

    def read_from_driver(self, data: FileDataset) -> FileDataset:
        if self._server is None:
            here = pinned_to(self._ray, self._ray.get_runtime_context().get_node_id())
            options = {"max_concurrency": _FILES_AT_ONCE, "max_restarts": 3, "max_task_retries": 3}
            actor = self._ray.remote(num_cpus=0, scheduling_strategy=here, **options)(FileServer)
            self._server = actor.remote()
        stamps = {file: self._stamp_of(file) for file in data.all_files()}
        return data.located_by(DriversFiles(self._server, self._run, stamps))

    def other_splits(self, datasets: Iterable[Any]) -> dict[int, OpenedSplit]:
        """The other splits of these and of their sources, by the `id` of what opens each."""
        found = {}
        for data in datasets:
            while data is not None:
                for open_split in data.other_splits.values() if isinstance(data, Dataset) else ():
                    found[id(open_split)] = self._open(open_split)
                data = getattr(data, "source", None)
        return found

    def close(self) -> None:
        if self._server is not None:
            self._ray.kill(self._server)
            nodes = live_nodes(self._ray)
            cleaning = [on_node(self._ray, node, remove_copies, self._run) for node in nodes]
            self._ray.wait(cleaning, num_returns=len(cleaning), timeout=_CLEANING_SECONDS)

    def _open(self, open_split: Callable[[], Dataset]) -> OpenedSplit:
        if id(open_split) not in self._opened:
            try:
                opened = OpenedSplit(open_split())
            except Exception as error:  # whoever asks for the split decides what that means
                opened = OpenedSplit(error=describe(error))
            self._opened[id(open_split)] = open_split, opened
        return self._opened[id(open_split)][1]
