"""Which of a Ray cluster's processes gets a task."""

import warnings
from abc import ABC, abstractmethod
from collections import deque
from typing import Any

import torch

from capsx.core import CapsxError, CapsxWarning
from capsx.runner.execute.ray_worker import GpuActor, work, worker_environment
from capsx.runner.execute.tasks import Task, Train


def on_node(ray: Any, node: dict[str, Any], function: Any, *arguments: Any) -> Any:
    """Start a function there, however busy the node is."""
    strategy = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    place = strategy(node["NodeID"], soft=False)
    remote = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=place)(function)
    return remote.remote(*arguments)


def last_line(error: Exception) -> str:
    """Ray's errors hold the worker's whole traceback."""
    return str(error).strip().splitlines()[-1]


class Pool(ABC):
    def __init__(self, ray: Any) -> None:
        self._ray = ray
        #: The running tasks, by the streams of their results.
        self.streams: dict[Any, Task] = {}
        #: One for each node or GPU that has reported.
        self.environments: dict[int, dict[str, str]] = {}

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def submit(self, task: Task, payload: bytes, models: list[Any]) -> None: ...

    def next_stream(self) -> Any:
        """Wait until a stream has a result or has ended."""
        (stream,), _ = self._ray.wait(list(self.streams))
        return stream

    def finish(self, stream: Any, worker_failed: bool) -> None:
        del self.streams[stream]

    def close(self) -> None:
        for stream in self.streams:  # after Ctrl-C, on a cluster that lives on
            self._ray.cancel(stream)


class CpuPool(Pool):
    """Ray's own processes, which it reuses from task to task."""

    def __init__(self, ray: Any, nodes: list[dict[str, Any]]) -> None:
        super().__init__(ray)
        self._nodes, self._work = nodes, ray.remote(max_retries=0)(work)

    def start(self) -> None:
        answers = [on_node(self._ray, node, worker_environment) for node in self._nodes]
        self.environments = dict(enumerate(self._ray.get(answers)))

    def submit(self, task: Task, payload: bytes, models: list[Any]) -> None:
        # Rounding depends on the number of threads, and training magnifies it.
        threads = torch.get_num_threads() if isinstance(task, Train) else 1
        cores = min(threads, max(int(node["Resources"]["CPU"]) for node in self._nodes))
        self.streams[self._work.options(num_cpus=cores).remote(payload, models, threads)] = task


class GpuPool(Pool):
    """One actor for each GPU. Only one that has started gets tasks, as other jobs may hold cards."""

    def __init__(self, ray: Any, count: int, device: str) -> None:
        super().__init__(ray)
        self._count, self._device = count, device
        self._actor_class = ray.remote(num_gpus=1, num_cpus=0)(GpuActor)
        self._actors: dict[int, Any] = {}
        # Each of these three gives the numbers of actors.
        self._starting: dict[Any, int] = {}
        self._busy: dict[Any, int] = {}
        self._idle = deque[int]()
        self._waiting = deque[tuple[Task, bytes, list[Any]]]()

    def start(self) -> None:
        for number in range(self._count):
            self._start_actor(number)
        (report,), _ = self._ray.wait(list(self._starting))
        self._welcome(report)

    def submit(self, task: Task, payload: bytes, models: list[Any]) -> None:
        self._waiting.append((task, payload, models))
        self._hand_out()

    def next_stream(self) -> Any:
        while True:
            (ready,), _ = self._ray.wait([*self._starting, *self.streams])
            if ready in self.streams:
                return ready
            self._welcome(ready)

    def finish(self, stream: Any, worker_failed: bool) -> None:
        super().finish(stream, worker_failed)
        number = self._busy.pop(stream)
        if worker_failed:
            self._ray.kill(self._actors[number])
            self._start_actor(number)
        else:
            self._idle.append(number)
            self._hand_out()

    def close(self) -> None:
        for actor in self._actors.values():
            self._ray.kill(actor)

    def _start_actor(self, number: int) -> None:
        self._actors[number] = self._actor_class.remote(self._device)
        self._starting[self._actors[number].environment.remote()] = number

    def _welcome(self, report: Any) -> None:
        number = self._starting.pop(report)
        try:
            self.environments[number] = self._ray.get(report)
        except self._ray.exceptions.RayError as error:
            raise CapsxError(f"A Ray worker cannot start on its GPU: {last_line(error)}") from error
        if self.environments[number]["device"] == "cpu":
            message = (
                "A Ray worker's torch cannot use its GPU, so it works on one core. "
                'Give device="cpu" to use all the cores.'
            )
            warnings.warn(message, CapsxWarning, stacklevel=1)
        self._idle.append(number)
        self._hand_out()

    def _hand_out(self) -> None:
        while self._idle and self._waiting:
            number, (task, payload, models) = self._idle.popleft(), self._waiting.popleft()
            stream = self._actors[number].work.remote(payload, models, 1)
            self.streams[stream], self._busy[stream] = task, number
