"""Which of a Ray cluster's processes gets a task."""

import warnings
from abc import ABC, abstractmethod
from collections import deque
from typing import Any, ClassVar

import torch

from capsx.core import CapsxError, CapsxWarning
from capsx.runner.execute.ray_worker import GpuActor, work, worker_environment
from capsx.runner.execute.tasks import Task, Train

#: How long a wait for results may last before the cluster is checked for lost nodes.
_WATCH_SECONDS = 2.0


def live_nodes(ray: Any, resource: str | None = None) -> list[dict[str, Any]]:
    """All of them, or those that have a CPU or a GPU."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    return [node for node in nodes if resource is None or node["Resources"].get(resource)]


def pinned_to(ray: Any, node_id: str) -> Any:
    return ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node_id, soft=False)


def on_node(ray: Any, node: dict[str, Any], function: Any, *arguments: Any) -> Any:
    """Start a function there, however busy the node is."""
    place = pinned_to(ray, node["NodeID"])
    remote = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=place)(function)
    return remote.remote(*arguments)


def last_line(error: Exception) -> str:
    """Ray's errors hold the worker's whole traceback."""
    return str(error).strip().splitlines()[-1]


class Pool(ABC):
    resource: ClassVar[str]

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
        return self._first_ready(list(self.streams))

    def finish(self, stream: Any, worker_failed: bool) -> None:
        del self.streams[stream]

    def close(self) -> None:
        for stream in self.streams:  # after Ctrl-C, on a cluster that lives on
            self._ray.cancel(stream)

    def _first_ready(self, awaited: list[Any]) -> Any:
        """Ray itself would wait for ever with a task that no node is left to run."""
        while not (ready := self._ray.wait(awaited, timeout=_WATCH_SECONDS)[0]):
            self._check_nodes()
        return ready[0]

    def _check_nodes(self) -> None:
        if not live_nodes(self._ray, self.resource):
            raise CapsxError(
                f"The Ray cluster has lost every node with a {self.resource}. The finished work is "
                "stored, so add a node and run the same benchmark again."
            )


class CpuPool(Pool):
    """Ray's own processes, which it reuses from task to task."""

    resource = "CPU"

    def __init__(self, ray: Any, nodes: list[dict[str, Any]]) -> None:
        super().__init__(ray)
        self._nodes, self._work = nodes, ray.remote(max_retries=0)(work)
        #: How many cores each running task has asked for.
        self._cores: dict[Any, int] = {}
        self._most_cores = _most_cores(nodes)

    def start(self) -> None:
        answers = [on_node(self._ray, node, worker_environment) for node in self._nodes]
        self.environments = dict(enumerate(self._ray.get(answers)))

    def submit(self, task: Task, payload: bytes, models: list[Any]) -> None:
        # Rounding depends on the number of threads, and training magnifies it.
        threads = torch.get_num_threads() if isinstance(task, Train) else 1
        cores = min(threads, self._most_cores)
        stream = self._work.options(num_cpus=cores).remote(payload, models, threads)
        self.streams[stream], self._cores[stream] = task, cores

    def finish(self, stream: Any, worker_failed: bool) -> None:
        super().finish(stream, worker_failed)
        del self._cores[stream]

    def _check_nodes(self) -> None:
        """A task that only a lost node was large enough for is cancelled, and so sent again."""
        super()._check_nodes()
        self._most_cores = _most_cores(live_nodes(self._ray, self.resource))
        for stream, cores in self._cores.items():
            if cores > self._most_cores:
                self._ray.cancel(stream)


def _most_cores(nodes: list[dict[str, Any]]) -> int:
    return max((int(node["Resources"]["CPU"]) for node in nodes), default=1)


class GpuPool(Pool):
    """One actor for each GPU. Only one that has started gets tasks, as other jobs may hold cards."""

    resource = "GPU"

    def __init__(self, ray: Any, count: int, device: str) -> None:
        super().__init__(ray)
        self._count, self._device = count, device
        self._actor_class = ray.remote(num_gpus=1, num_cpus=0)(GpuActor)
        self._actors: dict[int, Any] = {}
        # Each of these three gives the numbers of actors.
        self._starting: dict[Any, int] = {}
        self._busy: dict[Any, int] = {}
        self._idle = deque[int]()
        #: Those among `_starting` that had started, and are only asked whether they still live.
        self._doubted: set[int] = set()
        self._waiting = deque[tuple[Task, bytes, list[Any]]]()

    def start(self) -> None:
        for number in range(self._count):
            self._start_actor(number)
        self._welcome(self._first_ready(list(self._starting)))

    def submit(self, task: Task, payload: bytes, models: list[Any]) -> None:
        self._waiting.append((task, payload, models))
        self._hand_out()

    def next_stream(self) -> Any:
        while True:
            ready = self._first_ready([*self._starting, *self.streams])
            if ready in self.streams:
                return ready
            self._welcome(ready)

    def finish(self, stream: Any, worker_failed: bool) -> None:
        super().finish(stream, worker_failed)
        number = self._busy.pop(stream)
        if worker_failed:
            self._ray.kill(self._actors[number])
            self._start_actor(number)
            # Idle actors may have died with its node, and each would use up one of a task's attempts.
            while self._idle:
                self._doubted.add(other := self._idle.pop())
                self._starting[self._actors[other].environment.remote()] = other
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
        had_started = number in self._doubted
        self._doubted.discard(number)
        try:
            self.environments[number] = self._ray.get(report)
        except self._ray.exceptions.RayError as error:
            if had_started:
                self._ray.kill(self._actors[number])
                self._start_actor(number)
                return
            raise CapsxError(f"A Ray worker cannot start on its GPU: {last_line(error)}") from error
        if self.environments[number]["device"] == "cpu" and not had_started:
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
