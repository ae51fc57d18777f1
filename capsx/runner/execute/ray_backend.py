"""Runs tasks on a Ray cluster. Workers send results back, and never touch the run folder."""

import io
import pickle
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import nn

from capsx import __version__, registry
from capsx.core import CapsxError, Dataset
from capsx.core.errors import describe
from capsx.runner.execute.backend import Backend, Event
from capsx.runner.execute.ray_cluster import connected
from capsx.runner.execute.tasks import Task, Train
from capsx.runner.keys import code_key
from capsx.runner.source_code import is_third_party
from capsx.runtime.source_folders import folder_of


def _work(payload: bytes, gpu: bool, threads: int) -> Iterator[bytes | str]:
    """On a worker: the task's contents, and then its error if it has one."""
    try:
        registered, task = pickle.loads(payload)  # sent by the driver, as Ray sends all arguments
        for plugin in registered:
            registry.register(*plugin)
        torch.set_num_threads(threads)
        yield from task.run(torch.device("cuda" if gpu else "cpu"))
    except (Exception, SystemExit) as error:
        yield describe(error)


def _what_is_missing(payload: bytes) -> str | None:
    """On a worker: why it could not do the run's work."""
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


class Ray(Backend):
    def __init__(self, ray: Any, device: str) -> None:
        self._ray, self._streams = ray, dict[Any, Task]()
        resources = ray.cluster_resources()
        self._gpu = device != "cpu" and resources.get("GPU", 0) >= 1
        if device not in ("auto", "cpu") and not (device == "cuda" and self._gpu):
            raise CapsxError(
                f"On Ray, the device is auto, cpu, or cuda if the cluster has GPUs; got {device!r}."
            )
        self._kind = "GPU" if self._gpu else "CPU"
        self.capacity = max(1, int(resources.get(self._kind, 1)))
        self._nodes = [n for n in ray.nodes() if n["Alive"] and n["Resources"].get(self._kind)]
        if not self._nodes:
            raise CapsxError(f"The Ray cluster has no node with a {self._kind}.")
        self._remote = ray.remote(max_retries=0)(_work)

    def __str__(self) -> str:
        return f"Ray, {self.capacity} {self._kind}s on {len(self._nodes)} nodes"

    def check(self, plugins: Iterable[registry.Plugin], datasets: list[Dataset]) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as OnNode

        installed = (plugin for plugin in plugins if plugin.entry_point and plugin.loaded)
        code_keys = {(p.kind, p.name): code_key(p.loaded) for p in installed}
        payload = self._ray.put(self._pickled((__version__, code_keys, datasets), datasets))
        probe = self._ray.remote(num_cpus=0, max_retries=0)(_what_is_missing)
        answers = [
            probe.options(scheduling_strategy=OnNode(n["NodeID"], soft=False)).remote(payload)
            for n in self._nodes
        ]
        for node, answer in zip(self._nodes, answers, strict=True):
            try:
                missing = self._ray.get(answer)
            except self._ray.exceptions.RayError as error:
                missing = str(error).strip().splitlines()[-1]
            if missing:
                raise CapsxError(
                    f"The Ray node {node['NodeManagerAddress']} cannot run this grid: "
                    f"{missing.rstrip('.')}. Give every node the same capsx and plugins, and the "
                    "same paths to image files."
                )

    def submit(self, task: Task) -> None:
        plugins = [plugin for plugin in registry.in_process() if plugin.kind != "hook"]
        registered = [(plugin.kind, plugin.name, plugin.loaded) for plugin in plugins]
        parts = [*vars(task).values(), *(plugin.loaded for plugin in plugins)]
        payload = self._pickled((registered, task), parts)
        # Rounding depends on the number of threads, and training magnifies it.
        threads = torch.get_num_threads() if isinstance(task, Train) and not self._gpu else 1
        cores = min(threads, max(int(node["Resources"].get("CPU", 0)) for node in self._nodes))
        placed = self._remote.options(num_cpus=cores, num_gpus=int(self._gpu))
        self._streams[placed.remote(payload, self._gpu, threads)] = task

    def next_event(self) -> Event:
        (stream,), _ = self._ray.wait(list(self._streams))
        task, errors = self._streams[stream], self._ray.exceptions
        try:
            result = self._ray.get(next(stream))
        except StopIteration:
            event = Event(task)
        except errors.RayError as error:
            lost = not isinstance(error, errors.RayTaskError)
            event = Event(task, error=f"The Ray worker failed: {describe(error)[:300]}", lost=lost)
        else:
            if isinstance(result, bytes):
                return Event(task, result)
            event = Event(task, error=result)
        del self._streams[stream]
        return event

    def _pickled(self, payload: Any, parts: Iterable[Any]) -> bytes:
        """Code from the user's own files travels with the payload, since workers cannot import it."""
        cloudpickle = self._ray.cloudpickle
        with ExitStack() as stack:
            own = {module for part in parts for module in _own_modules(part)}
            for module in own | set(filter(folder_of, list(sys.modules.values()))):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                return _dumps(cloudpickle, payload)
            except (TypeError, pickle.PicklingError) as error:
                raise CapsxError(
                    f"A model, data set or plugin cannot be sent to Ray: {error}."
                ) from error


def _dumps(cloudpickle: Any, payload: Any) -> bytes:
    class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
        def reducer_override(self, thing: Any) -> Any:
            """A factory's module is made and then filled, as a package and its parts form cycles."""
            if isinstance(thing, ModuleType) and folder_of(thing):
                unsent = ("__builtins__", "__spec__", "__loader__")
                members = {name: value for name, value in vars(thing).items() if name not in unsent}
                return ModuleType, (thing.__name__,), members
            return super().reducer_override(thing)

    stream = io.BytesIO()
    Pickler(stream).dump(payload)
    return stream.getvalue()


def _own_modules(thing: Any) -> Iterator[ModuleType]:
    """The modules, outside capsx and installed packages, that define a thing and its parts."""
    if hasattr(thing, "source"):  # a view of a data set
        yield from _own_modules(thing.source)
    parts = thing.modules() if isinstance(thing, nn.Module) else [thing]
    classes: list[type] = []
    for part in parts:
        classes += (part if isinstance(part, type) else type(part)).__mro__
    installed = tuple(sysconfig.get_path(place) for place in ("purelib", "platlib", "stdlib"))
    # torch and the like never travel, even if they are installed in an unusual place.
    for name in {cls.__module__ for cls in classes if is_third_party(cls)}:
        file = getattr(sys.modules.get(name), "__file__", None)
        foreign = name != "__main__"
        if file and foreign and not file.startswith(installed) and "-packages" not in file:
            yield sys.modules[name]


@contextmanager
def ray_backend(address: str | None, device: str) -> Iterator[Ray]:
    with connected(address) as ray:
        backend = Ray(ray, device)
        try:
            yield backend
        finally:
            for stream in backend._streams:  # after Ctrl-C, on a cluster that lives on
                ray.cancel(stream)
