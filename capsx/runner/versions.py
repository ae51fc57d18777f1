"""Tells apart the versions of a model or a plugin by what they give on the probes."""

import secrets
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from capsx import registry
from capsx.core import Architecture, CapsxError, CapsxWarning
from capsx.core.options import Spec
from capsx.runner import probes
from capsx.runner.keys import code_key, key_of, model_key, plugin_key
from capsx.runner.probes import Outputs
from capsx.runner.source_code import is_third_party, module_file
from capsx.runtime import tensor_files
from capsx.runtime.atomic_files import write_file
from capsx.training.checkpoint import plugins_of

_FORMAT = ("probe", 1)
#: The code key that each class had when this process first met it.
_first_code_keys = WeakKeyDictionary[type, str]()


class Versions:
    """The keys under which one run stores its work.

    Each is an exact key, joined to the first outputs in the folder's `probes/` that agree with
    today's. Nothing is written before `start_saving`.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "probes"
        self._unsaved: dict[Path, Outputs] = {}
        self._saving = False
        self._plugin_keys: dict[str, str] = {}

    def start_saving(self) -> None:
        """Write the new versions, and from now on each as it is met. The caller holds the lock."""
        self._saving = True
        while self._unsaved:
            file, outputs = self._unsaved.popitem()
            write_file(file, tensor_files.pack(*_FORMAT, outputs, {}))

    def of_explainer(self, spec: Spec) -> str:
        return self._of_plugins([("explainer", spec)], partial(probes.explainer_outputs, spec))

    def of_metric(self, spec: Spec, protocol: str) -> str:
        probe = partial(probes.metric_outputs, spec, protocol)
        return self._of_plugins([("metric", spec)], probe, protocol)

    def of_analysis(self, spec: Spec) -> str:
        return self._of_plugins([("analysis", spec)], partial(probes.analysis_outputs, spec))

    def of_blueprint(self, blueprint: dict[str, Any]) -> str:
        """The key of the architecture and the router of a model that is to be trained."""
        probe = partial(probes.training_outputs, blueprint)
        return self._of_plugins(plugins_of(blueprint), probe, blueprint)

    def of_model(self, model: Architecture) -> str:
        exact = model_key(model)
        outputs = probes.observe(partial(probes.model_outputs, model))
        return _single_use_key(model.name) if outputs is None else self._version(exact, outputs)

    def _of_plugins(
        self, plugins: list[tuple[str, Spec]], probe: Callable[[], Outputs], setting: object = None
    ) -> str:
        exact = key_of([plugin_key(kind, spec) for kind, spec in plugins], setting)
        claims = [registry.find(kind, spec.name) for kind, spec in plugins]
        foreign = [claim for claim in claims if claim.package != registry.BUILT_IN]
        if not foreign:
            return exact
        if exact not in self._plugin_keys:
            outputs = probes.observe(probe)
            if outputs is not None:
                key = self._version(exact, outputs)
            elif all(_is_as_in_its_files(claim.load()) for claim in foreign):
                key = exact
            else:
                key = _single_use_key(" with ".join(claim.name for claim in foreign))
            self._plugin_keys[exact] = key
        return self._plugin_keys[exact]

    def _version(self, exact: str, outputs: Outputs) -> str:
        for file in sorted({*self._folder.glob(f"{exact}-*.safetensors"), *self._unsaved}):
            if file.name.startswith(exact) and self._agrees(file, outputs):
                return key_of(file.stem)
        file = self._folder / f"{exact}-{key_of(outputs)}.safetensors"
        self._unsaved[file] = outputs
        if self._saving:
            self.start_saving()
        return key_of(file.stem)

    def _agrees(self, file: Path, outputs: Outputs) -> bool:
        with suppress(CapsxError):  # a damaged file vouches for nothing
            stored = self._unsaved.get(file) or tensor_files.read(file, *_FORMAT)[0]
            return not probes.differences(stored, outputs)
        return False


def _is_as_in_its_files(cls: type) -> bool:
    """Whether files hold all of the class, and were not edited with the old class still loaded."""
    for base in filter(is_third_party, cls.__mro__):
        made_by_a_call = "<locals>" in base.__qualname__
        if made_by_a_call or module_file(base) is None:
            return False
    key = code_key(cls)
    return _first_code_keys.setdefault(cls, key) == key


def _single_use_key(name: str) -> str:
    warnings.warn(
        f"{name} fails or gives only zeros on capsx's probe images, so an edit to it would not be "
        "noticed. Its work is redone in every run.",
        CapsxWarning,
        stacklevel=1,
    )
    return secrets.token_hex(10)
