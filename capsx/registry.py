"""Finds plugins by entry point, and imports each only when it is asked for."""

import os
import re
import warnings
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any

import pluggy
from packaging.utils import canonicalize_name

from capsx import core
from capsx.core import hookspecs
from capsx.core.errors import CapsxError, CapsxWarning, PluginError, describe, unknown_name
from capsx.core.options import Spec, check_options
from capsx.core.origins import note_origin, origin

KINDS = ("architecture", "router", "explainer", "metric", "dataset", "analysis")
BUILT_IN = "capsx"
IN_PROCESS = "capsx.register"


@dataclass
class Plugin:
    """One package's claim to a name."""

    kind: str
    name: str
    package: str
    version: str = ""
    entry_point: metadata.EntryPoint | None = None
    loaded: Any = None
    error: str | None = None

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r} (from {self.package})"

    @property
    def disabled(self) -> bool:
        """CAPSX_DISABLE lists, with commas, names, packages or PACKAGE/NAME."""
        setting = os.environ.get("CAPSX_DISABLE", "")
        listed = {canonicalize_name(item.strip()) for item in setting.split(",")}
        mine = (self.name, self.package, f"{self.package}/{self.name}")
        return any(canonicalize_name(item) in listed for item in mine)

    def remember(self, found: Any) -> None:
        self.loaded = found
        if isinstance(found, type):
            note_origin(found, str(self))

    def load(self) -> Any:
        if self.loaded is None and self.error is None and self.entry_point:
            try:
                found = self.entry_point.load()
                _check_base(self.kind, found)
                self.remember(found)
            except (Exception, SystemExit) as error:
                self.error = describe(error).rstrip(".")
        if self.error:
            raise PluginError(
                f"The {self} cannot be loaded: {self.error}. Mend or uninstall that package, or "
                f"set CAPSX_DISABLE={self.package}/{self.name}."
            )
        return self.loaded


_registered: dict[tuple[str, str], Plugin] = {}


def _check_base(kind: str, found: Any) -> None:
    if kind == "hook":
        return
    base = getattr(core, kind.capitalize())
    if not (isinstance(found, type) and issubclass(found, base)):
        raise PluginError(f"{found!r} is not a subclass of capsx.core.{base.__name__}.")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise PluginError(f"{found.__name__} does not define {', '.join(missing)}.")


def plural(kind: str) -> str:
    return "analyses" if kind == "analysis" else f"{kind}s"


_GROUPS = {**{kind: f"capsx.{plural(kind)}" for kind in KINDS}, "hook": "capsx"}


def check_kind(kind: str) -> str:
    """The singular name of a kind of plugin."""
    for singular in _GROUPS:
        if kind in (singular, plural(singular)):
            return singular
    raise unknown_name("kind of plugin", kind, _GROUPS)


@cache
def _installed() -> list[Plugin]:
    points = metadata.entry_points()
    found = [
        Plugin(kind, point.name, point.dist.name, point.dist.version, point)
        for kind, group in _GROUPS.items()
        for point in points.select(group=group)
        if point.dist
    ]
    return sorted(found, key=lambda plugin: (plugin.package != BUILT_IN, plugin.name))


def plugins(kind: str) -> list[Plugin]:
    """Every claim of this kind, built-ins first, with the disabled and the broken."""
    kind = check_kind(kind)
    return [plugin for plugin in (*_installed(), *_registered.values()) if plugin.kind == kind]


def available(kind: str) -> list[str]:
    """The names of every architecture, router, explainer, metric, dataset or analysis.

    Raises:
        CapsxError: for any other kind.
    """
    return sorted({plugin.name for plugin in plugins(kind) if not plugin.disabled})


def _claims(kind: str, name: str) -> list[Plugin]:
    return [plugin for plugin in plugins(kind) if plugin.name == name and not plugin.disabled]


def clash(plugin: Plugin) -> str | None:
    """What to tell the user if more than one package claims this plugin's name."""
    claims = _claims(plugin.kind, plugin.name)
    if len(claims) < 2 or plugin.disabled:
        return None
    outcome = "The built-in is used" if claims[0].package == BUILT_IN else "Neither is used"
    return (
        f"The {plugin.kind} name {plugin.name!r} is claimed by "
        f"{' and '.join(claim.package for claim in claims)}. {outcome}. Switch one off, as in "
        f"CAPSX_DISABLE={claims[-1].package}/{plugin.name}."
    )


def find(kind: str, name: str) -> Plugin:
    claims = _claims(kind, name)
    if not claims:
        if any(plugin.name == name for plugin in plugins(kind)):
            raise CapsxError(f"The {kind} {name!r} is switched off by CAPSX_DISABLE.")
        raise unknown_name(kind, name, available(kind))
    if message := clash(claims[0]):
        if claims[0].package != BUILT_IN:
            raise PluginError(message)
        warnings.warn(message, CapsxWarning, stacklevel=1)
    return claims[0]


def load(kind: str, name: str) -> Any:
    """The class behind a name."""
    return find(kind, name).load()


def create(kind: str, spec: str | Spec, /, **options: Any) -> Any:
    """An instance of a plugin, from `name` or `name:key=value`, with its options checked."""
    spec = Spec.parse(spec, **options)
    plugin_class = load(kind, spec.name)
    check_options(plugin_class, spec.options, spec.name)
    try:
        return plugin_class(**spec.options)
    except CapsxError:
        raise
    except Exception as error:
        raise PluginError(f"The {origin(plugin_class)} failed: {describe(error)}") from error


def register(kind: str, name: str, cls: Any) -> None:
    """Add a plugin without packaging it. Registering a name again replaces the first.

    Args:
        kind: `architecture`, `router`, `explainer`, `metric`, `dataset`, `analysis` or `hook`.
        name: what commands and calls will know it by.
        cls: a subclass of that kind's class in `capsx.core`; for a hook, any object.

    Raises:
        PluginError: if `cls` is not of that kind, or an installed package has the name.

    Examples:
        >>> import capsx
        >>> class Brightness(capsx.core.Explainer):
        ...     def attribute(self, model, batch):
        ...         return batch.images.mean(dim=1)
        >>> capsx.register("explainer", "brightness", Brightness)
        >>> "brightness" in capsx.available("explainer")
        True
    """
    kind = check_kind(kind)
    if not isinstance(name, str) or not re.fullmatch(r"[\w.+-]+", name):
        raise CapsxError(f"A plugin's name is letters, digits and - _ . + only, got {name!r}.")
    _check_base(kind, cls)
    for claim in _claims(kind, name):
        if claim.package != IN_PROCESS:
            raise PluginError(f"The name is taken by the {claim}. Choose another.")
    _registered[kind, name] = Plugin(kind, name, IN_PROCESS)
    _registered[kind, name].remember(cls)


def in_process() -> list[Plugin]:
    """Those added by `register`."""
    return list(_registered.values())


def unregister(kind: str, name: str) -> None:
    """Undo `register`."""
    _registered.pop((check_kind(kind), name), None)


def call_hooks(hook: str, **arguments: Any) -> list[Any]:
    """Call every hook module. One that fails is reported, and stops nothing."""
    results = []
    for plugin in plugins("hook"):
        if plugin.disabled:
            continue
        try:
            results += getattr(hook_manager(plugin).hook, hook)(**arguments)
        except Exception as error:
            named = isinstance(error, PluginError)
            message = str(error) if named else f"The {plugin} failed: {describe(error)}"
            warnings.warn(message, CapsxWarning, stacklevel=1)
    return results


def hook_manager(plugin: Plugin) -> pluggy.PluginManager:
    """A manager for one hook module alone, so that its faults stay its own."""
    manager = pluggy.PluginManager("capsx")
    manager.add_hookspecs(hookspecs)
    manager.register(plugin.load(), plugin.name)
    manager.check_pending()
    return manager
