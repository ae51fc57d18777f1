"""Runs tasks on a Ray cluster. Workers send results back, and never touch the run folder."""

import copy
import io
import pickle
import sys
import sysconfig
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

from torch import nn

from capsx import __version__, registry
from capsx.core import CapsxError, Dataset, NotApplicable
from capsx.core.errors import describe
from capsx.data.file_dataset import FileDataset
from capsx.data.transforms.preprocessing import UserPreprocessing
from capsx.runner.execute.backend import Backend, Event
from capsx.runner.execute.measuring import MeasureAnalysis
from capsx.runner.execute.ray_cluster import connected
from capsx.runner.execute.ray_data import OpenedSplit, TravellingData
from capsx.runner.execute.ray_pools import CpuPool, GpuPool, Pool, last_line, live_nodes, on_node
from capsx.runner.execute.ray_worker import what_is_missing
from capsx.runner.execute.tasks import ModelTask, Task, Train
from capsx.runner.keys import code_key
from capsx.runner.source_code import is_third_party
from capsx.runtime.source_folders import folder_of


class Ray(Backend):
    def __init__(self, ray: Any, device: str) -> None:
        self._ray = ray
        #: The latest models in Ray's object store, by their keys.
        self._models: dict[str, Any] = {}
        self._data = TravellingData(ray)
        #: The ends of tasks that failed before they were sent.
        self._unsent = deque[Event]()
        resources = ray.cluster_resources()
        gpu = device != "cpu" and resources.get("GPU", 0) >= 1
        if device not in ("auto", "cpu") and not (device == "cuda" and gpu):
            raise CapsxError(
                f"On Ray, the device is auto, cpu, or cuda if the cluster has GPUs; got {device!r}."
            )
        self._kind = "GPU" if gpu else "CPU"
        self.capacity = max(1, int(resources.get(self._kind, 1)))
        self._nodes = live_nodes(ray, self._kind)
        if not self._nodes:
            raise CapsxError(f"The Ray cluster has no node with a {self._kind}.")
        self.pool: Pool = GpuPool(ray, self.capacity, device) if gpu else CpuPool(ray, self._nodes)

    def __str__(self) -> str:
        return f"Ray, {self.capacity} {self._kind}s on {len(self._nodes)} nodes"

    def check(self, plugins: Iterable[registry.Plugin], datasets: list[Dataset]) -> None:
        installed = (plugin for plugin in plugins if plugin.entry_point and plugin.loaded)
        code_keys = {(p.kind, p.name): code_key(p.loaded) for p in installed}
        payload = self._ray.put(self._pickled((__version__, code_keys, datasets), datasets))
        answers = [on_node(self._ray, node, what_is_missing, payload) for node in self._nodes]
        for node, answer in zip(self._nodes, answers, strict=True):
            try:
                missing = self._ray.get(answer)
            except self._ray.exceptions.RayError as error:
                missing = last_line(error)
            if missing:
                raise CapsxError(
                    f"The Ray node {node['NodeManagerAddress']} cannot run this grid: "
                    f"{missing.rstrip('.')}. Give every node the same capsx and plugins, and any "
                    "files that a data set class of your own opens."
                )
        self.pool.start()

    def environment(self) -> dict[str, str]:
        reports = list(self.pool.environments.values())
        merged = {}
        for name in dict.fromkeys(name for report in reports for name in report):
            counts = Counter(report[name] for report in reports if name in report)
            if name == "hardware":
                merged[name] = " and ".join(f"{n} x ({value})" for value, n in counts.items())
            else:
                merged[name] = " and ".join(counts)
        return merged

    def submit(self, task: Task) -> None:
        plugins = [plugin for plugin in registry.in_process() if plugin.kind != "hook"]
        registered = [(plugin.kind, plugin.name, plugin.loaded) for plugin in plugins]
        parts = [*vars(task).values(), *(plugin.loaded for plugin in plugins)]
        models, sent = [], task
        if isinstance(task, ModelTask):
            models, sent = [self._stored_model(task, parts)], replace(task, model=None)
        elif isinstance(task, Train) and not task.stored.get(task.file):
            try:
                sent = replace(task, untrained=(untrained := task.build()))
            except (Exception, SystemExit) as error:
                unsuited = isinstance(error, NotApplicable)
                self._unsent.append(Event(task, error=describe(error), not_applicable=unsuited))
                return
            parts.append(untrained)
        splits = self._data.other_splits(_searched_for_copies(task))
        self.pool.submit(task, self._pickled((registered, sent), parts, splits), models)

    def close(self) -> None:
        self.pool.close()
        self._data.close()

    def next_event(self) -> Event:
        if self._unsent:
            return self._unsent.popleft()
        stream, errors, worker_failed = self.pool.next_stream(), self._ray.exceptions, False
        task = self.pool.streams[stream]
        try:
            result = self._ray.get(next(stream))
        except StopIteration:
            event = Event(task)
        except errors.RayError as error:
            worker_failed, lost = True, not isinstance(error, errors.RayTaskError)
            reason = describe(error if lost else error.cause)[:300]
            event = Event(task, error=f"The Ray worker failed: {reason}", lost=lost)
        else:
            if isinstance(result, tuple):
                return Event(task, result)
            event = Event(task, error=str(result), not_applicable=isinstance(result, NotApplicable))
        self.pool.finish(stream, worker_failed)
        return event

    def _stored_model(self, task: ModelTask, parts: list[Any]) -> Any:
        """A reference to the task's model, which is pickled once for all its tasks."""
        reference, model = self._models.pop(task.model_key, None), task.model
        assert model is not None
        if reference is None:
            if model.device.type != "cpu":  # a worker does not see the driver's card
                model = copy.deepcopy(model).cpu()
            reference = self._ray.put(self._pickled(model, parts))
        self._models[task.model_key] = reference
        if len(self._models) > self.capacity + 1:
            del self._models[next(iter(self._models))]
        return reference

    def _pickled(
        self, payload: Any, parts: Iterable[Any], splits: Mapping[int, OpenedSplit] = {}
    ) -> bytes:
        """Code from the user's own files travels with the payload, since workers cannot import it."""
        cloudpickle = self._ray.cloudpickle
        with ExitStack() as stack:
            own = {module for part in parts for module in _own_modules(part)}
            for module in own | set(filter(folder_of, list(sys.modules.values()))):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                return _dumps(cloudpickle, payload, self._data, splits)
            except (TypeError, pickle.PicklingError) as error:
                raise CapsxError(
                    f"A model, data set or plugin cannot be sent to Ray: {error}."
                ) from error


def _searched_for_copies(task: Task) -> list[Dataset]:
    """The data sets whose other splits the task may open, which only the driver can do."""
    if isinstance(task, Train):
        return [task.training.splits.training]
    return [task.data] if isinstance(task, MeasureAnalysis) else []


def _dumps(
    cloudpickle: Any, payload: Any, data: TravellingData, splits: Mapping[int, OpenedSplit]
) -> bytes:
    class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
        def reducer_override(self, thing: Any) -> Any:
            if isinstance(thing, FileDataset):
                return data.read_from_driver(thing).__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            if split := splits.get(id(thing)):
                return OpenedSplit, (split.data, split.error)
            # A factory's module is made and then filled, as a package and its parts form cycles.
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
    parts = list(thing.modules()) if isinstance(thing, nn.Module) else [thing]
    preprocessing = getattr(thing, "__dict__", {}).get("preprocessing")
    steps = (
        _steps_of(preprocessing.transform) if isinstance(preprocessing, UserPreprocessing) else []
    )
    defined: list[Any] = [step for step in steps if isinstance(step, FunctionType)]
    for part in [*parts, *steps]:
        defined += (part if isinstance(part, type) else type(part)).__mro__
    installed = tuple(sysconfig.get_path(place) for place in ("purelib", "platlib", "stdlib"))
    # torch and the like never travel, even if they are installed in an unusual place.
    for name in {each.__module__ for each in defined if is_third_party(each)}:
        file = getattr(sys.modules.get(name), "__file__", None)
        foreign = name != "__main__"
        if file and foreign and not file.startswith(installed) and "-packages" not in file:
            yield sys.modules[name]


def _steps_of(transform: Any) -> list[Any]:
    """Every object that a transform holds, at any depth, as pickling it finds them."""
    steps = []

    class Finder(pickle.Pickler):
        def reducer_override(self, thing: Any) -> Any:
            steps.append(thing)
            is_named = thing is not tuple and isinstance(thing, FunctionType | type | ModuleType)
            return (tuple, ()) if is_named else NotImplemented

    with suppress(TypeError, pickle.PicklingError):  # sending it will say what is wrong
        Finder(io.BytesIO()).dump(transform)
    return steps


@contextmanager
def ray_backend(address: str | None, device: str) -> Iterator[Ray]:
    with connected(address) as ray:
        backend = Ray(ray, device)
        try:
            yield backend
        finally:
            backend.close()
