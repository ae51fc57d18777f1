"""What runs in Ray's worker processes. All that is unpickled here was sent by the driver."""

import pickle
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from capsx import __version__, registry
from capsx.core.errors import CapsxError, NotApplicable, describe
from capsx.runner.environment import environment
from capsx.runner.execute import ray_files
from capsx.runner.execute.tasks import Written
from capsx.runner.execute.worker import Worker
from capsx.runner.keys import code_key
from capsx.runtime.devices import choose_device, clock

#: A file's new contents, the text of an error, or why the task does not apply.
Sent = Written | str | NotApplicable


@cache
def _worker(device: str) -> Worker:
    """It lasts as long as the process, and so does the model that it keeps."""
    return Worker(choose_device(device))


def work(payload: bytes, models: list[Any], threads: int, device: str = "cpu") -> Iterator[Sent]:
    """The task's contents, and then its error if it has one.

    `models` holds a reference to the task's model, if it has one. Ray would fetch a bare reference
    for every task.
    """
    import ray

    ray_files.faults.clear()
    try:
        registered, task = pickle.loads(payload)
        for plugin in registered:
            registry.register(*plugin)
        torch.set_num_threads(threads)
        worker = _worker(device)
        for reference in models:
            task.model_key = reference.hex()  # a process may outlive the run
            if not worker.holds(task.model_key):
                worker.keep(task.model_key, pickle.loads(ray.get(reference)))
        for written in task.run(worker):
            if ray_files.faults:
                raise CapsxError(ray_files.faults[0])
            yield written
    except NotApplicable as error:
        yield NotApplicable(describe(error))  # a new one, with no traceback to pickle
    except (Exception, SystemExit) as error:
        yield describe(error)


def worker_environment(device: str = "cpu") -> dict[str, str]:
    torch.set_num_threads(1)  # as for scoring
    return environment(_worker(device).device)


class GpuActor:
    """Owns one GPU for a whole run, since a process cannot change its card once CUDA has started."""

    def __init__(self, device: str) -> None:
        self._device = device

    def environment(self) -> dict[str, str]:
        return worker_environment(self._device)

    def work(self, payload: bytes, models: list[Any], threads: int) -> Iterator[Sent]:
        yield from work(payload, models, threads, self._device)
        # After a failed kernel CUDA refuses all work. This then raises, and the actor is replaced.
        clock(_worker(self._device).device)


def what_is_missing(payload: bytes) -> str | None:
    """Why this node could not do the run's work."""
    version, code_keys, datasets = pickle.loads(payload)
    if version != __version__:
        return f"it has capsx {__version__}, and the driver has {version}"
    try:
        for (kind, name), key in code_keys.items():
            if code_key(registry.load(kind, name)) != key:
                return f"its {kind} {name!r} has other code than the driver's"
        for data in datasets:
            data[0], data[len(data) - 1]
    except Exception as error:
        return describe(error)
    return None
